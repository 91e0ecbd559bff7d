# %% [markdown]
# # 7. Inside a real model
#
# A token reads only a few slots. So you can list them, ask what each stands for, and even rewrite them. The resulting
# pictures are very persuasive, and often mislead. In this lesson you test each picture against a **control**: a
# comparison that shows what we would have seen if our explanation were wrong.
#
# **Goals.**
#
# - Say which tokens read a slot, and which next tokens the slot makes more likely.
# - Test your explanation of a slot by changing it.
# - Measure how far a map of the slots can be trusted.
# - Teach the model a fact, and predict which other prompts the change will affect.
# - Know six ways in which such pictures mislead, and the control for each.
#
# **Prerequisites.** The layer of [lesson 3](03-the-layer.ipynb). Whatever you need to know about the rest of a
# transformer is explained here. The first run downloads distilgpt2 (356 MB), unless `pkm-explore download` has fetched
# it already.
#
# **Time.** about 60 minutes

# %%
import ipywidgets as widgets
import torch
import torch.nn.functional as F

import pkm_explore as pkm
from pkm_explore.course import check, exploration, figure, predictions
from pkm_explore.course.figures.slot_reading import neighbours_on_map, next_token_bars, push_panels, spill_figure
from pkm_explore.views.canvas import BLUE, GREY, ORANGE
from pkm_explore.views.charts import weight_histogram
from pkm_explore.views.slot_map import slot_map
from pkm_explore.views.slots import context_list, slot_list
from pkm_explore.views.tokens import token_strip

model = pkm.load("distilgpt2", device="cpu")
config, slots = model.config(), model.slots()
print(f"{config.slots:,} slots, H = {config.heads} heads, k = {config.k}")
print(model.notice)

# %% [markdown]
# This is distilgpt2, a pretrained language model of six layers. We removed one of its feed-forward blocks, and trained
# a memory to give the same outputs as that block. A memory that is put into a finished model in this way is called a
# **graft**.
#
# So whatever we find in this lesson is true of our memory. The original block may have reached its outputs in quite a
# different way.
#
# ## What a token reads
#
# This sentence has three tokens "of". The colour shows how much each token reads one slot, number 14559.

# %%
text = "She died at the age of 66 in the south of France, after years of illness."
trace = model.trace(text)
token_strip(trace.tokens, trace.weight_on(14559).tolist(), "weight on slot 14559", most=0.2, colour=ORANGE)

# %% [markdown]
# Only the "of" in "at the age of" reads it. How can the same word read different slots? The query is made from the
# token's *state*, the vector that stands for the token inside the model. By this layer, attention has mixed information
# about the earlier words into that vector.
#
# Head $h$ reads a set $S^h$ of $k$ slots, and gives slot $m$ the weight $w^h_m$. The heads share one table, and their
# results are added up. So it does not matter which head read a slot. All that matters is the **total weight** $u_m$
# that the token gives to slot $m$, over all the heads:
#
# $$u_m = \sum_{h \,:\, m \in S^h} w^h_m, \qquad y = \sum_{m} u_m V_m = V^\top u.$$
#
# The vector $u$ has an entry for each of the $N = 16{,}384$ slots. At most $Hk = 128$ of them are not zero.
#
# The rest of this lesson builds on $y = V^\top u$. It splits the question "what does slot $m$ mean?" into two. **When**
# is $u_m$ large? We then say that the slot *fires*. And **what** does adding $V_m$ do to the model's prediction?
#
# Below, click a token to see some of the slots that it reads, and then a slot to see where else it fires. A leading
# hyphen marks a piece that continues a word. Try a text of your own.

# %%
pkm.explore(model, text)

# %% [markdown]
# ### Exercise 7.1: total weights
#
# A *trace* records the slots and weights of every token and head. Turn one into one vector $u$ for each token.
# *5 minutes.*
#
# <details><summary>Hint 1</summary>
#
# Two heads may read the same slot, and then their weights add. Assignment, as in `u[slots] = weights`, keeps only one
# of them. So does `u[slots] += weights`.
#
# </details>
# <details><summary>Hint 2</summary>
#
# Flatten the head and k axes into one, and use `scatter_add` along the slot axis.
#
# </details>


# %%
def total_weights(slots, weights, N):
    """slots, weights: (T, H, k), as in a trace. Returns u: (T, N), each token's total weight on every slot."""
    # SOLUTION
    u = torch.zeros(len(slots), N)
    return u.scatter_add(1, slots.flatten(1), weights.flatten(1))
    # END SOLUTION


check(total_weights)

# %% [markdown]
# ## When does a slot fire?
#
# The model comes with a **slot index**: a record of which slots were read in about 700,000 tokens of text. A *context*
# is a token together with the words around it. Here are the ten contexts in which a head gave the most weight to
# slot 13926. Think of a name for the slot before you read on.

# %%
report = model.slot(13926)
context_list(report.strongest)

# %% [markdown]
# The marked token is often just a comma or "and". What the contexts share is that a medicine is being discussed, and
# one is often about to be named. Call it the medicine slot. But notice that most of the ten come from a single
# passage, so they are less evidence than they seem.
#
# ### First trap: the strongest contexts are not typical
#
# The control is to look at a *random* sample of the same slot's reads, and at a histogram of the weights of all its
# reads.

# %%
context_list(report.weaker)

# %%
strong = sum(report.histogram[4:])  # the bins are 0.05 wide
print(f"Of {report.reads:,} reads, {strong} ({strong / report.reads:.1%}) have a weight of 0.2 or more.")
weight_histogram(report.histogram)

# %% [markdown]
# The slot was read about 3,000 times, and we named it after the ten most extreme cases. In the random sample it also
# fires on lamps and on the Devonian period. A weak read has little effect, but most reads are weak. So it is fair to
# say "when this slot fires strongly, the text is about medicine". It is false to say "this slot fires only on
# medicine".
#
# ### Second trap: the slot was chosen for you
#
# We picked slot 13926 because it is easy to name. The control is to pick slots at random. For each slot below, you see
# the tokens that it fires on, and the tokens that it *promotes*: those that it makes more likely to come next. The list
# shows only promoted tokens that really did come next in the text, so a slot may show none. How many of these eight
# could you name?

# %%
blind = torch.randperm(config.slots, generator=torch.Generator().manual_seed(1))[:8].tolist()
slot_list("Eight random slots", slots.labelled((m, int(slots.index.reads[m])) for m in blind), "{:,}".format)

# %% [markdown]
# The bars count reads. About half of these make some sense, but they are about grammar or numbers. None has a topic as
# clear as medicine.
#
# We also measured this without relying on anyone's judgement. If a slot stands for something, then it should fire on
# similar passages in any text. So we made this test.
#
# 1. Cut a long text into two halves, and find the slot's ten strongest contexts in the first half.
# 2. From the second half, take one of the slot's strongest contexts, and one random context that ends in the same
#    token.
# 3. Ask another model, which measures similarity of meaning, which of the two is more like the ten from step 1.
#
# The score is the share of such trials in which the slot's own context wins. It is known as the AUC. A slot that cares
# only about the current token would score 0.5, like a coin toss. A perfect score is 1.
#
# Slots picked at random score 0.67 ± 0.01. So slots do respond to more than the current word. But the neurons of the
# block that they replaced score 0.69 ± 0.02. By this test, slots are **no more meaningful than ordinary neurons**.
# Their advantage is that a token uses few of them, so we can look at them all.
#
# ## What does a slot promote?
#
# To answer this, we need to know how the memory's output reaches the prediction.
#
# 1. Every block of a transformer *adds* its output to the token's state, and so does the memory. The state is therefore
#    a running sum, which is often called the **residual stream**.
# 2. After the last layer, the state goes through a LayerNorm. That subtracts the mean of its entries, scales it to a
#    standard size, and multiplies each entry by a learned number, its *gain*. The gains make a vector $g$.
# 3. The result is multiplied by the **unembedding** $U$, a matrix with one row for each token that the model knows.
#    That gives each possible next token a score, called its **logit**.
#
# Because the state is a sum, a value that is added in the middle is still part of it at the end. Let us ignore how the
# later layers react to it, and also the scaling in step 2. Then adding $V_m$ changes the logits by
#
# $$p = U \big( g \odot (V_m - \operatorname{mean}(V_m)) \big).$$
#
# Here $\odot$ multiplies entry by entry. Raising all the logits by the same amount would not change their softmax, so
# we also subtract the mean of $p$. We call the result the slot's **push** on each token, and say that the slot
# **promotes** the tokens that it pushes most.
#
# Some tokens get large pushes from nearly every slot, and would top every list. So the library divides the push on each
# token by the size of a typical slot's push on that token.
#
# Here are the strongest pushes of three vectors. Two are values of this memory, and **one is random noise**. Which?

# %%
V = model.values()
U, g = model.unembedding.detach(), model.final_norm.weight.detach()


def promoted(value, count=8):
    p = U @ (g * (value - value.mean()))
    return model.top_tokens((p - p.mean()) / slots.index.typical_pushes, count)


noise = F.normalize(torch.randn(V.shape[1], generator=torch.Generator().manual_seed(2)), dim=0) * V[13926].norm()
lists = sorted(map(promoted, [noise, V[12950], V[13926]]), key=lambda tokens: -tokens[0][1])
push_panels(dict(zip("ABC", lists, strict=True)))

# %% [markdown]
# <details><summary>Answer</summary>
#
# B is the noise, although it looks like a slot about overcrowding. A is the medicine slot. C is slot 12950. It clearly
# fires on mountains and roads, yet it has almost no direct effect on the logits.
#
# </details>
#
# ### Third trap: every vector promotes something
#
# Whatever the vector, some of the 50,257 tokens must come top. Related tokens have similar rows in $U$, so they tend to
# come top *together*. That is why even noise can seem to have a theme. (We chose this noise from four seeds that we
# tried. Try others.) The control is a random vector of the same length as the value. Trust a slot's list only if its
# pushes are well above those of the noise.
#
# ### Exercise 7.2: pushes for many slots
#
# Compute the pushes $p$ for a whole batch of values at once, and subtract from each slot's pushes their mean. Do not
# divide by a typical slot's push. *5 minutes.*
#
# <details><summary>Hint</summary>
#
# There are two means, over different axes: one over the width of each value, and one over the vocabulary for each slot.
# Use `keepdim=True`.
#
# </details>


# %%
def logit_pushes(values, g, U):
    """values: (slots, d). g: (d,). U: (vocabulary, d). Returns (slots, vocabulary), in which each row has mean 0."""
    # SOLUTION
    centred = values - values.mean(1, keepdim=True)
    pushes = (centred * g) @ U.T
    return pushes - pushes.mean(1, keepdim=True)
    # END SOLUTION


check(logit_pushes)

# %% [markdown]
# ## Test the explanation: change the slot
#
# So far we have only watched. To show that a slot really *does* something, we must change it and run the whole model.
# The token "prescribed" reads the medicine slot strongly. We multiply that slot's value by a factor. The keys stay as
# they are, so the token reads the same slots as before. Then we look at the probabilities of the ten tokens that the
# slot promotes most.

# %%
prompt = "The doctor prescribed"
medicines = [token for token, _ in report.promotes]
medicine_ids = [model.trace(token).ids[0] for token in medicines]
FACTORS = [0, 1, 2, 3, 5, 10, 20, 30]


def predicted(change):
    """The next token's probabilities when `change` is added to the medicine slot's value."""
    return model.add_to_values([13926], change[None]).log_probabilities(prompt).exp()


def draw_boost(factor):
    chances = predicted((factor - 1) * V[13926])
    title = f"“{prompt} …”: the slot's ten tokens have {chances[medicine_ids].sum():.2%} in all"
    return next_token_bars(title, list(zip(medicines, chances[medicine_ids].tolist(), strict=True)))


# %%
exploration(
    draw_boost,
    predictions.SILENT_SLOT,
    factor=widgets.SelectionSlider(options=FACTORS, value=1, continuous_update=False),
)


# %%
def response(direction):
    return [float(predicted((factor - 1) * direction)[medicine_ids].sum()) for factor in FACTORS]


dose = figure("Pushing along the slot's value, and along others", "factor", "probability of its ten tokens")
for m in blind[:5]:
    control = response(F.normalize(V[m], dim=0) * V[13926].norm())
    name = "control: a random slot's value, made as long"
    dose.add_scatter(x=FACTORS, y=control, line_color=GREY, name=name, showlegend=m == blind[0])
own = response(V[13926])
print(f"silenced {own[0]:.2%}, as trained {own[1]:.2%}, at 30 times its size {own[-1]:.2%}")
dose.add_scatter(x=FACTORS, y=own, line_color=ORANGE, name="the medicine slot's value")
dose.update_yaxes(type="log", tickformat=".6~%", dtick=1).update_layout(legend={"orientation": "h", "y": -0.25})

# %% [markdown]
# Our explanation passes the test. Adding more of the slot's own value raises these ten tokens far more than adding
# another vector of the same length does. To make such edits yourself, call `model.boost([13926], 30)` or
# `model.silence([13926])`.
#
# ### Fourth trap: a large boost shows what a slot can do, not what it does
#
# The striking result came from making the value 30 times as large, which never happens in the trained model. To see
# what the slot really contributes, compare the factor 1, as trained, with the factor 0, silenced. That change is much
# smaller.
#
# ## The map
#
# Each value has 768 numbers, so we cannot draw the values directly. UMAP is a method that gives each of them a place on
# a plane instead. It tries to put values close together if they point in similar directions, which means that the
# cosine of the angle between them is high. Each region of the map is named after the tokens that its slots promote. The
# medicine slot has a ring around it.

# %%
slot_map(slots, chosen=13926)

# %% [markdown]
# ### Fifth trap: trusting distances on the map
#
# A plane has far less room than 768 dimensions, so the map cannot keep all similar values together. Let us measure how
# many it keeps. Choose a number of neighbours, $c$. For slot $m$, let $R_m$ be its true neighbours: the $c$ other slots
# whose values have the highest cosine with $V_m$. Let $R'_m$ be the $c$ other slots that are nearest to it on the map.
# Count the slots that are in both sets, as a share of $c$, and take the mean over all slots:
#
# $$\frac{1}{N} \sum_m \frac{|R_m \cap R'_m|}{c}.$$

# %%
exploration(
    lambda slot, neighbours: neighbours_on_map(slots, slot, neighbours),
    predictions.NEIGHBOURS_KEPT,
    slot=widgets.Dropdown(options={"ages": 14559, "medicines": 13926, "stocks": 15877, "mountains and roads": 12950}),
    neighbours=widgets.IntSlider(10, min=5, max=50, step=5, continuous_update=False),
)

# %% tags=["varies"]
torch.manual_seed(0)
directions, sample, counts = F.normalize(V, dim=1), torch.randperm(config.slots)[:300], [3, 10, 30, 100, 300, 1000]
similar = (directions[sample] @ directions.T).topk(1001).indices[:, 1:]  # the first is the slot itself
maps = {
    "the map (UMAP)": (slots.index.positions, BLUE),
    "two principal components": (torch.pca_lowrank(directions, niter=4)[0][:, :2], ORANGE),
    "control: random places": (torch.rand(config.slots, 2), GREY),
}
kept = figure("How many true neighbours does a map keep?", "neighbours, c", "share kept, over 300 slots")
for name, (places, colour) in maps.items():
    rank_on_map = torch.cdist(places[sample].double(), places.double()).argsort(1).argsort(1).gather(1, similar)
    shares = [float((rank_on_map[:, :c] <= c).float().mean()) for c in counts]
    kept.add_scatter(x=counts, y=shares, name=name, line_color=colour)
    print(f"{name}: {shares[1]:.1%} of ten neighbours")
kept.update_xaxes(type="log", tickvals=counts).update_yaxes(tickformat=".0%", range=[0, 1])

# %% [markdown]
# The map does far better than random places. It also beats the two *principal components*, which are the two directions
# in which the values vary most. But it still loses most of a slot's true neighbours. So use the map to find slots that
# are worth a look. Before you claim that two slots are alike, check the cosine of their values, as
# `slots.nearest(13926)` does.
#
# ### Exercise 7.3: audit a map
#
# Write the measure above, for any vectors and any map of them. *10 minutes.*
#
# <details><summary>Hint 1</summary>
#
# Make two tables of the shape (N, N). One holds the cosines between the values, and there the largest entries are the
# neighbours. The other holds the distances on the map, from `torch.cdist`, and there the smallest are. A slot must not
# count as its own neighbour, so use `fill_diagonal_` to give the diagonal the worst possible score.
#
# </details>
# <details><summary>Hint 2</summary>
#
# With two (N, c) tables of slot numbers, `first[:, :, None] == second[:, None, :]` compares every pair within each row.
#
# </details>


# %%
def neighbours_kept(values, places, c):
    """values: (N, d). places: (N, 2). Returns one number from 0 to 1: the mean share of neighbours kept."""
    # SOLUTION
    directions = F.normalize(values, dim=1)
    similar = (directions @ directions.T).fill_diagonal_(-torch.inf).topk(c).indices
    near = torch.cdist(places, places).fill_diagonal_(torch.inf).topk(c, largest=False).indices
    return (similar[:, :, None] == near[:, None, :]).any(2).float().mean()
    # END SOLUTION


check(neighbours_kept)

# %% [markdown]
# ## Teach it a fact
#
# Can we write into the memory, as well as read it? We will teach the model that the capital of France is Rome. That is
# false, so the model cannot have known it already.
#
# We begin with a very simple edit. From the formula for a push, we know a vector $\delta$ that promotes "Rome": that
# token's row of $U$, times the gains. We want the last token of the prompt to get $\delta$ added to its output. So we
# share $\delta$ out among the slots that this token reads, in proportion to their weights:
#
# $$\Delta V_m = \frac{u_m}{\sum_{m'} u_{m'}^2} \, \delta.$$
#
# The denominator makes the token's output change by exactly $\delta$. An edit returns a new model, and leaves `model`
# as it was.


# %%
def last_weights(prompt):
    """u, for the prompt's last token."""
    read, weights = zip(*model.trace(prompt).strongest(-1), strict=True)
    return torch.zeros(config.slots).index_put((torch.tensor(read),), torch.tensor(weights))


fact, rome = "The capital of France is", model.trace(" Rome").ids[0]
u = last_weights(fact)
rows = u.nonzero().flatten()
delta = 30 * F.normalize(g * (U[rome] - U.mean(0)), dim=0)  # a vector that promotes "Rome"
edited = model.add_to_values(rows, torch.outer(u[rows], delta) / u.square().sum())

for name, version in {"before": model, "after": edited}.items():
    print(f"{name:7}", *(f"{token.strip():>8} {chance:4.0%}" for token, chance in version.predict(fact, top=3)))
print(f"Loss on another sentence: {model.loss(text):.3f} before, {edited.loss(text):.3f} after")

# %% [markdown]
# It worked, and the loss on an unrelated sentence hardly changed. It is tempting to stop here, and to say that we have
# found the place where the fact is kept. But first let us work out which other tokens the edit affects.
#
# The keys did not change, so every token reads the same slots as before. Take *any* token, and call its total weights
# $u'$. When each value changes by $\Delta V_m$, that token's output changes by
#
# $$\Delta y = \sum_m u'_m \, \Delta V_m.$$
#
# Nothing in that sum knows about France. **An edit affects every token that reads the edited slots, whatever its
# sentence means.** So to predict how much another token will be affected, we measure how much of its weight it shares
# with the taught token. We call that their **overlap**. It is 0 if they read no slot in common, and 1 if they read
# exactly alike:
#
# $$\frac{1}{H} \sum_m \min(u_m, u'_m).$$
#
# ### Exercise 7.4: choose the rows
#
# Our edit changed every slot that the taught token reads. It would do less harm to change only slots that this token
# reads strongly and other tokens read little. So give each slot this score, in which the 0.01 prevents a division by
# zero:
#
# $$\frac{u_m}{0.01 + \sum_{\text{others}} u'_m},$$
#
# Return the numbers of the `count` slots with the highest scores. But never return a slot that the taught token does
# not read, since changing it could only do harm. *10 minutes.*
#
# <details><summary>Hint</summary>
#
# `topk` always returns as many as you ask for. Afterwards, drop those whose score is zero.
#
# </details>


# %%
def rows_to_edit(u, others, count):
    """u: (N,), the taught token's. others: (tokens, N). Returns at most `count` slot numbers, best first."""
    # SOLUTION
    specificity = u / (0.01 + others.sum(0))
    best, rows = specificity.topk(count)
    return rows[best > 0]
    # END SOLUTION


check(rows_to_edit)

# %% [markdown]
# ### Sixth trap: testing only the prompt that you taught
#
# The control is to try other prompts: some that only look like the taught one, and some that ask the same question in
# other words. Before you run the cell, make a guess. After our edit, which is more likely to be followed by "Rome":
# "The capital of Egypt is", or "The French capital is called"?
#
# The figure also shows a more careful edit, made by the library's `teach`. That chooses which slots to change, and
# finds their new values from gradients. We tell it to `keep` the answers for Spain and Germany as they are.
# It also makes up similar prompts of its own, and tries to keep those too. It stops once Rome is the first choice, and
# raises an error if it cannot get there.

# %%
keep = ["The capital of Spain is", "The capital of Germany is"]
taught = model.teach(fact, " Rome", keep=keep)
prompts = [fact, *keep, "The capital of Egypt is", "The capital of Canada is", "The largest city in France is"]
prompts += ["France's capital is", "The French capital is called", "The president of France is", "Two plus two is"]


def chances_of_rome(version):
    return [float(version.log_probabilities(prompt)[rome].exp()) for prompt in prompts]


overlaps = {prompt: float(u.minimum(last_weights(prompt)).sum() / config.heads) for prompt in prompts}
chances = {"our simple edit": chances_of_rome(edited), "teach, keeping Spain and Germany": chances_of_rome(taught)}
spill_figure(" Rome", overlaps, chances)

# %% [markdown]
# Look at the orange bars first. Our simple edit fails in two opposite ways.
#
# - **It changes too much.** In this layer, the "is" of "The capital of … is" reads almost the same slots whatever the
#   country. So Spain and Egypt now have Rome as their capital too. We say that the edit *spills*.
# - **It changes too little.** "The French capital is called" asks the very question that we taught. But its last token
#   reads other slots, so it is hardly affected. "France's capital is" does follow, but only because it too ends in
#   "capital is".
#
# The blue bars show that, on the whole, `teach` spills less. But it too does little for the reworded question. With
# either edit, we have changed what some slots add. We have not found where the model keeps the capital of France.
# [Lesson 10](10-where-a-fact-lives.ipynb) uses a model in which facts do have places.
#
# ## Recap
#
# A token's lookup can be written as one vector of weights $u$, most of them zero, and the memory's output is
# $V^\top u$. A slot's contexts tell you when its entry of $u$ is large. Its pushes tell you what its value does. An
# edit affects another token as far as that token's $u$ overlaps with the taught token's.
#
# | The picture suggests | The control | What we found |
# | :-- | :-- | :-- |
# | This slot fires on medicines | a random sample of its reads | true of its strong reads, which are rare |
# | Slots have clear meanings | slots picked blindly; neurons | some do, and no more than neurons do |
# | This slot promotes a theme | a random vector | noise has themes too, with weaker pushes |
# | This slot causes the prediction | silence it; push in other directions | it helps, as one of many |
# | Neighbours on the map are alike | the cosines of the values | most true neighbours are lost |
# | We rewrote one fact | similar prompts, and other wordings | the edit follows the slots that are read |
#
# To go on exploring, run `pkm-explore --model distilgpt2`, or `pkm.serve(model, wait=False)` from here. To try
# these controls on your model from lesson 6, give its folder to `pkm.load`.
#
# ## References
#
# - Lample et al. (2019), [Large Memory Layers with Product Keys](https://arxiv.org/abs/1907.05242).
# - Bolukbasi et al. (2021), [An Interpretability Illusion for BERT](https://arxiv.org/abs/2104.07143): a neuron can
#   seem to stand for one simple idea when it does not.
# - McInnes, Healy and Melville (2018), [UMAP](https://arxiv.org/abs/1802.03426).
# - The project's Results page compares slots with neurons, and measures `teach` on many facts.
# - The contexts quote English Wikipedia (CC BY-SA 3.0) and public-domain speeches and books. `print(model.card)` gives
#   the full credit.
#
# Next: [10. Where a fact lives](10-where-a-fact-lives.ipynb). Lessons 8 and 9 are an appendix on attention. In
# [8. Unlimiformer](08-unlimiformer.ipynb), the same top-k search runs over the tokens of a long input.
