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
# transformer is explained here. You need no network.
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

model = pkm.load("scholar", device="cpu")
layer = model.layers[-1]
config, slots = model.config(layer), model.slots(layer)
print(f"The memory in layer {layer} has N = {config.slots:,} slots, H = {config.heads} heads and k = {config.k}.")

# %% [markdown]
# This is `scholar`, a small language model that comes with the course. It was trained from scratch, on ordinary prose
# mixed with facts about places and chemical elements. Two of its layers have a memory in the place of a feed-forward
# block, and nothing told it what to put in them. We will look at the later one, which is nearer to the prediction.
#
# ## What a token reads
#
# This sentence has three tokens "of". The code takes the slots that the first of them reads, and picks the one whose
# weight is furthest above its weight at the other two. We follow that slot through most of the lesson, and call it
# **our slot**. The colour shows how much each token reads it.

# %%
text = "She died at the age of 66 in the south of France, after years of illness."
trace = model.trace(text, layer)
first, *later = [place for place, token in enumerate(trace.tokens) if token == " of"]
lead = {m: weight - trace.weight_on(m)[later].max() for m, weight in trace.strongest(first)}
ours = max(lead, key=lead.get)
token_strip(trace.tokens, trace.weight_on(ours).tolist(), f"weight on slot {ours}", most=1, colour=ORANGE)

# %% [markdown]
# The "of" in "at the age of" reads it strongly, and the other two do not. How can the same word read different slots?
# The query is made from the token's *state*, the vector that stands for the token inside the model. By this layer,
# attention has mixed information about the earlier words into that vector.
#
# Head $h$ reads a set $S^h$ of $k$ slots, and gives slot $m$ the weight $w^h_m$. The heads share one table, and their
# results are added up. So it does not matter which head read a slot. All that matters is the **total weight** $u_m$
# that the token gives to slot $m$, over all the heads:
#
# $$u_m = \sum_{h \,:\, m \in S^h} w^h_m, \qquad y = \sum_{m} u_m V_m = V^\top u.$$
#
# The vector $u$ has an entry for each of the $N$ slots. At most $Hk$ of them are not zero.
#
# The rest of this lesson builds on $y = V^\top u$. It splits the question "what does slot $m$ mean?" into two. **When**
# is $u_m$ large? We then say that the slot *fires*. And **what** does adding $V_m$ do to the model's prediction?
#
# Below, click a token to see some of the slots that it reads, and then a slot to see where else it fires. A leading
# hyphen marks a piece that continues a word. Try a text of your own.

# %%
pkm.explore(model, text, layer=layer)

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
# The model comes with a **slot index**: a record of which slots were read in a long text. A *context* is a token
# together with the words around it. Here are the contexts in which a head gave the most weight to our slot. Think of a
# name for the slot before you read on.

# %%
report = model.slot(ours, layer)
context_list(report.strongest)

# %% [markdown]
# Someone's age is about to be given. So it is tempting to call this the age slot.
#
# ### First trap: the strongest contexts are not typical
#
# The control is to look at *all* the slot's reads. Here are the tokens that give it the most weight over the whole
# text, each with its share, and a histogram of the weights of all its reads. A token may be a piece of a word.

# %%
print(f"It was read {report.reads:,} times in {report.indexed_tokens:,} tokens. The largest shares of its weight:")
print(*(f"“{token.strip()}” {share:.0%}" for token, share in report.fires_on), sep=", ")
weight_histogram(report.histogram)

# %% [markdown]
# We named the slot after a few reads at the far right of this histogram. Does the name cover the tokens in the list?
# The strongest contexts can support "when this slot fires most strongly, an age follows". They cannot support "this
# slot fires only before an age".
#
# You can also write a text that could prove the name wrong. This one has a small number that is not an age, and an
# "age of" that needs no number. A slot that stood for someone's age would stay pale throughout. If ours does not,
# can you find a better name for it?

# %%
probe = model.trace("The line opened on September 15, in the great age of steam.", layer)
token_strip(probe.tokens, probe.weight_on(ours).tolist(), f"weight on slot {ours}", most=1, colour=ORANGE)

# %% [markdown]
# ### Second trap: the slot was chosen for you
#
# We chose the sentence because it leads to a slot that is easy to name. The control is to pick slots at random. For
# each slot below, you see the tokens that it fires on, and the tokens that it *promotes*: those that it makes more
# likely to come next. The list shows only promoted tokens that really did come next in the text, so a slot may show
# none. How many of these eight could you name?

# %%
was_read = (slots.index.reads > 0).float()
blind = torch.multinomial(was_read, 8, generator=torch.Generator().manual_seed(1)).tolist()
slot_list("Eight random slots", slots.labelled((m, int(slots.index.reads[m])) for m in blind), "{:,}".format)

# %% [markdown]
# The bars count reads. A slot that was read only a few times can seem clear by chance.
#
# We can also measure this without relying on anyone's judgement. If a slot stands for something, then it should fire on
# similar passages in any text. We tested that in a larger model, distilgpt2, in which we had trained a memory to stand
# in for one feed-forward block. There, the slots can be compared with the neurons of the block that they replaced.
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
# block that they replaced score 0.69 ± 0.02. By this test, those slots are **no more meaningful than ordinary
# neurons**. Their advantage is that a token uses few of them, so we can look at them all.
#
# ## What does a slot promote?
#
# To answer this, we need to know how the memory's output reaches the prediction.
#
# 1. Every block of a transformer *adds* its output to the token's state, and so does the memory. The state is therefore
#    a running sum, which is often called the **residual stream**.
# 2. After the last layer, the state is normalised. It is scaled to a standard size, and then each entry is multiplied
#    by a learned number, its *gain*. The gains make a vector $g$.
# 3. The result is multiplied by the **unembedding** $U$, a matrix with one row for each token that the model knows.
#    That gives each possible next token a score, called its **logit**.
#
# Because the state is a sum, a value that is added in the middle is still part of it at the end. Let us ignore how the
# later layers react to it, and also the scaling in step 2. Then adding $V_m$ changes the logits by
#
# $$p = U (g \odot V_m).$$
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
V = model.values(layer=layer)
U, g = model.unembedding.detach(), model.final_norm.weight.detach()


def push(value):
    p = U @ (g * value)
    return (p - p.mean()) / slots.index.typical_pushes


noise = F.normalize(torch.randn(V.shape[1], generator=torch.Generator().manual_seed(3)), dim=0) * V[ours].norm()
vectors = {"A": V[ours], "B": noise, "C": V[blind[0]]}
push_panels({name: model.top_tokens(push(vector), 8) for name, vector in vectors.items()})

# %% [markdown]
# <details><summary>Answer</summary>
#
# B is the noise, made as long as the value of our slot. A is our slot, which promotes numbers. C is the first of the
# eight random slots above.
#
# </details>
#
# ### Third trap: every vector promotes something
#
# Whatever the vector, some tokens must come top. Related tokens have similar rows in $U$, so they tend to come top
# *together*. That is why even noise can seem to have a theme. (We chose this noise from four seeds that we tried. Try
# others.) The control is a random vector of the same length as the value. Here its pushes are not far below those of
# our slot. So a list of promoted tokens proves little by itself, and the next section puts ours to a test.
#
# ### Exercise 7.2: pushes for many slots
#
# In many models, the normalising in step 2 is a *LayerNorm*, which begins by subtracting the mean of the state's
# entries. The push is then
#
# $$p = U \big( g \odot (V_m - \operatorname{mean}(V_m)) \big).$$
#
# Compute that for a whole batch of values at once, and subtract from each slot's pushes their mean. Do not divide by a
# typical slot's push. *5 minutes.*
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
# The last token of "She died at the age of" reads our slot. We multiply that slot's value by a factor. The keys stay as
# they are, so the token reads the same slots as before. Then we look at the probabilities of the ten tokens that the
# slot promotes most.

# %%
prompt = "She died at the age of"
promoted = push(V[ours]).topk(10).indices
FACTORS = [0, 1, 2, 3, 5, 10, 20, 30]


def predicted(change):
    """The probabilities of the ten tokens when `change` is added to our slot's value."""
    return model.add_to_values([ours], change[None], layer).log_probabilities(prompt).exp()[promoted]


def response(direction):
    return [float(predicted((factor - 1) * direction).sum()) for factor in FACTORS]


def draw_boost(factor):
    chances = predicted((factor - 1) * V[ours]).tolist()
    names = [model.tokenizer.decode([token]) for token in promoted.tolist()]
    title = f"“{prompt} …”: the slot's ten tokens have {sum(chances):.1%} in all"
    return next_token_bars(title, list(zip(names, chances, strict=True)))


own = response(V[ours])

# %%
exploration(
    draw_boost,
    predictions.silent_slot(silenced=own[0], trained=own[1]),
    factor=widgets.SelectionSlider(options=FACTORS, value=1, continuous_update=False),
)

# %%
print(f"silenced {own[0]:.1%}, as trained {own[1]:.1%}, at 30 times its size {own[-1]:.1%}")
controls = [response(F.normalize(V[m], dim=0) * V[ours].norm()) for m in blind[:5]]
dose = figure("Pushing along the slot's value, and along others", "factor", "probability of its ten tokens")
for control in controls:
    name = "control: a random slot's value, made as long"
    dose.add_scatter(x=FACTORS, y=control, line_color=GREY, name=name, showlegend=control is controls[0])
dose.add_scatter(x=FACTORS, y=own, line_color=ORANGE, name="our slot's value")
dose.update_yaxes(tickformat=".0%", range=[0, 1]).update_layout(legend={"orientation": "h", "y": -0.25})

# %% [markdown]
# Our explanation passes the test. A little of another vector may happen to help these ten tokens too. But only the
# slot's own value goes on helping them as we add more. To make such edits yourself, call
# `model.boost([ours], 30, layer)` or `model.silence([ours], layer)`.
#
# ### Fourth trap: a large boost shows what a slot can do, not what it does
#
# At 30 times its size, this one value gives its ten tokens most of the probability. But that never happens in the
# trained model. To see what the slot really contributes, compare the factor 1, as trained, with the factor 0, silenced.
# That change is smaller.
#
# ## The map
#
# Each value has dozens of numbers, so we cannot draw the values directly. UMAP is a method that gives each of them a
# place on a plane instead. It tries to put values close together if they point in similar directions, which means that
# the cosine of the angle between them is high. Each region of the map is named after the tokens that its slots promote.
# Our slot has a ring around it.

# %%
slot_map(slots, chosen=ours)

# %% [markdown]
# ### Fifth trap: trusting distances on the map
#
# A plane has far less room than dozens of dimensions, so the map cannot keep all similar values together. Let us
# measure how many it keeps. Choose a number of neighbours, $c$. For slot $m$, let $R_m$ be its true neighbours: the $c$
# other slots whose values have the highest cosine with $V_m$. Let $R'_m$ be the $c$ other slots that are nearest to it
# on the map. Count the slots that are in both sets, as a share of $c$, and take the mean over all slots:
#
# $$\frac{1}{N} \sum_m \frac{|R_m \cap R'_m|}{c}.$$

# %%
exploration(
    lambda slot, neighbours: neighbours_on_map(slots, slot, neighbours),
    predictions.NEIGHBOURS_KEPT,
    slot=widgets.Dropdown(options=[ours, *blind]),
    neighbours=widgets.IntSlider(10, min=5, max=50, step=5, continuous_update=False),
)

# %% tags=["varies"]
torch.manual_seed(0)
directions, sample, counts = F.normalize(V, dim=1), torch.randperm(config.slots)[:300], [3, 10, 30, 100, 300]
similar = (directions[sample] @ directions.T).topk(301).indices[:, 1:]  # the first is the slot itself
maps = {
    "the map (UMAP)": (slots.index.positions, BLUE),
    "two principal components": (torch.pca_lowrank(directions, niter=4)[0][:, :2], ORANGE),
    "control: random places": (torch.rand(config.slots, 2), GREY),
}
kept = figure("How many true neighbours does a map keep?", "neighbours, c", "share kept, over 300 slots")
for name, (places, colour) in maps.items():
    near = torch.cdist(places[sample].double(), places.double()).topk(301, largest=False).indices[:, 1:]
    shares = [float((similar[:, :c, None] == near[:, None, :c]).any(2).float().mean()) for c in counts]
    kept.add_scatter(x=counts, y=shares, name=name, line_color=colour)
    print(f"{name}: {shares[1]:.1%} of ten neighbours")
kept.update_xaxes(type="log", tickvals=counts).update_yaxes(tickformat=".0%", range=[0, 1])

# %% [markdown]
# For the nearest few neighbours, the map does far better than random places. It also beats the two *principal
# components*, which are the two directions in which the values vary most. But it still loses most of a slot's true
# neighbours. So use the map to find slots that are worth a look. Before you claim that two slots are alike, check the
# cosine of their values, as `slots.nearest(ours)` does.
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
# The denominator makes the token's output change by exactly $\delta$. We lengthen $\delta$ until "Rome" has a
# probability above 80%. An edit returns a new model, and leaves `model` as it was.


# %%
def last_weights(prompt):
    """u, for the prompt's last token."""
    read, weights = zip(*model.trace(prompt, layer).strongest(-1), strict=True)
    return torch.zeros(config.slots).index_put((torch.tensor(read),), torch.tensor(weights))


fact, rome = "The capital of France is", model.trace(" Rome").ids[0]
u = last_weights(fact)
rows = u.nonzero().flatten()
direction = F.normalize(g * (U[rome] - U.mean(0)), dim=0)  # a vector that promotes "Rome"
for length in 1.25 ** torch.arange(40):
    edited = model.add_to_values(rows, torch.outer(u[rows], length * direction) / u.square().sum(), layer)
    if edited.log_probabilities(fact)[rome].exp() > 0.8:
        break

for name, version in {"before": model, "after": edited}.items():
    print(f"{name:7}", *(f"{token.strip():>8} {chance:4.0%}" for token, chance in version.predict(fact, top=3)))
print(f"Loss on another sentence: {model.loss(text):.3f} before, {edited.loss(text):.3f} after")

# %% [markdown]
# The lists show the likeliest next tokens, and a name such as Paris may take more than one. The edit worked,
# and the loss on an unrelated sentence hardly changed. It is tempting to stop here, and to say that we have found the
# place where the fact is kept. But first let us work out which other tokens the edit affects.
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
# "The capital of Spain is", or "What is the capital of France?"
#
# The figure also shows a more careful edit, made by the library's `teach`. That chooses slots which little else reads,
# and finds their new values from gradients. It practises the fact in several wordings, and rehearses other facts so
# that they stay. We also tell it to `keep` the answers for Spain and Germany as they are.

# %%
keep = ["The capital of Spain is", "The capital of Germany is"]
taught = model.teach(fact, " Rome", keep=keep)
look_alikes = [*keep, "The capital of Egypt is", "The capital of Canada is"]
rewordings = ["France's capital is", "What is the capital of France?", "The French capital is called"]
prompts = [fact, *look_alikes, *rewordings, "The currency of France is", "Two plus two is"]


def chances_of_rome(version):
    return [float(version.log_probabilities(prompt)[rome].exp()) for prompt in prompts]


overlaps = {prompt: float(u.minimum(last_weights(prompt)).sum() / config.heads) for prompt in prompts}
chances = {"our simple edit": chances_of_rome(edited), "teach, keeping Spain and Germany": chances_of_rome(taught)}
spill_figure(" Rome", overlaps, chances)

# %% [markdown]
# Look at the orange bars first. Our simple edit fails in two opposite ways.
#
# - **It changes too much.** In this layer, the "is" of "The capital of … is" reads almost the same slots whatever the
#   country. So other countries are pushed towards Rome too, and for some that is enough to beat their own capital. We
#   say that the edit *spills*.
# - **It changes too little.** "What is the capital of France?" asks the very question that we taught. But its last
#   token reads mostly other slots, so it gets only a small part of the change.
#
# The blue bars show that `teach` spills less, and that it reaches the question too. But it also has wordings that it
# misses. And being able to change an answer in some slots does not show that the fact was kept there.
# [Lesson 10](10-where-a-fact-lives.ipynb) looks for the places where facts are kept.
#
# ## Recap
#
# A token's lookup can be written as one vector of weights $u$, most of them zero, and the memory's output is
# $V^\top u$. A slot's contexts tell you when its entry of $u$ is large. Its pushes tell you what its value does. An
# edit affects another token as far as that token's $u$ overlaps with the taught token's.
#
# | The picture suggests | The control | What we found |
# | :-- | :-- | :-- |
# | This slot fires before an age | all its reads; a text of our own | true of its strongest reads, which are few |
# | Slots have clear meanings | slots picked blindly; neurons | some do, and no more than neurons do |
# | This slot promotes a theme | a random vector | noise promotes tokens too, nearly as strongly |
# | This slot causes the prediction | silence it; push in other directions | it helps, as one of many |
# | Neighbours on the map are alike | the cosines of the values | most true neighbours are lost |
# | We rewrote one fact | similar prompts, and other wordings | the edit follows the slots that are read |
#
# To go on exploring, run `pkm-explore`, or `pkm.serve(model, wait=False)` from here. To try these controls on your
# model from lesson 6, give its folder to `pkm.load`. The larger model `distilgpt2`, which needs a download of 356 MB,
# has slots that follow whole topics, such as medicine.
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
