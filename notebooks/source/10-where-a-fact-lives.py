# %% [markdown]
# # 10. Where a fact lives
#
# A language model can tell you a country's capital, but it is usually hard to say where among its weights that fact is
# kept. This lesson uses a model in which facts do have places. You will find one, check that you have found it, and
# rewrite it. Then you will teach the model new facts by training only a few rows of its table, and measure how much it
# forgets.
#
# **Goals.**
#
# - Work out how much each slot adds to an answer, and check the result by removing slots.
# - Rewrite a fact, and predict which other prompts the change can reach.
# - Tell a memory that only associates from one that answers the question.
# - Write sparse memory finetuning, and compare its forgetting with that of LoRA and of full fine-tuning.
# - Say how this relates to editing an ordinary model, and what it does not show about one.
#
# **Prerequisites.** The layer of [lesson 3](03-the-layer.ipynb), and how to get a gradient from PyTorch. It helps to
# have read [lesson 7](07-inside-a-model.ipynb), but you do not need it. The first run downloads distilgpt2 (356 MB),
# unless you have it already.
#
# **Time.** about 80 minutes

# %%
import textwrap

import torch
from ipywidgets import IntSlider

import pkm_explore as pkm
from pkm_explore import Fact, results
from pkm_explore.course import check, exploration, predictions
from pkm_explore.course.fact_work import count_reads, log_probabilities, material
from pkm_explore.course.figures import fact_places as figures
from pkm_explore.course.figures.slot_reading import spill_figure
from pkm_explore.views.tokens import token_strip

atlas = pkm.load("atlas", device="cpu")
config = atlas.config()
print(f"{config.slots:,} slots, H = {config.heads} heads, k = {config.k}")

# %% [markdown]
# ## A memory of facts
#
# The model `atlas` is distilgpt2, a small pretrained language model, with a memory added to one of its early layers.
# None of distilgpt2's own weights were changed. The memory began with all its values at zero. We then wrote about 3,000
# facts into it, about countries, cities and the chemical elements.
#
# A **prompt** is a text that we ask the model to continue. A **fact** is a prompt and its answer, such as "The capital
# of Kenya is" and " Nairobi". Its **subject** is the part of the prompt that it is about: "Kenya". A fact **holds** if
# every token of its answer is the model's first choice, and the answer ends there: "Nairobian" would not count.
#
# Each head reads $k = 4$ slots. We trained the keys so that, at a subject, each head gives nearly all its weight to one
# slot, which belongs to that subject. Other words read empty slots. So we know where the facts ought to be, and we can
# test whether a method finds them.
#
# In the picture, each box is a token's *state* in one layer: the vector that stands for that token. The states pass
# upwards through the layers, and the last token's top state predicts what comes next.

# %%
fact = Fact("The capital of Kenya is", " Nairobi")
figures.route(atlas, fact.prompt)

# %% [markdown]
# The answer is predicted at "is", but the memory adds nothing there. It adds a vector at "Kenya", and the attention of
# the later layers has to fetch it. That is why the memory is in an early layer: attention can then fetch the same
# vector from any sentence that mentions Kenya.
#
# ## Find it: attribution
#
# The picture shows that the memory adds *something* at "Kenya". It does not show that the answer depends on it. Sharing
# out the credit for an answer among the parts of a model is called **attribution**.
#
# Give each slot $m$ a **volume** $v_m$, a number that multiplies its value $V_m$. At volume 0 the slot is silent, and
# at volume 1 it is as we wrote it. Let $f(v)$ be the natural logarithm of the probability of the whole answer. Its unit
# is called the *nat*. A certain answer has $f = 0$, and each fall of 0.69 nats halves the probability.
#
# The next cell takes all the slots that the prompt reads, and turns them up together.

# %%
slots = atlas.trace(fact.prompt).slots.unique()
values = atlas.values(slots)


def f(volumes):
    """volumes (slots,) -> the log-probability of the answer"""
    changed = atlas.add_to_values(slots, (volumes[:, None] - 1) * values)
    return log_probabilities(changed, [fact])[0]


levels = torch.linspace(0, 1, 11)
figures.turning_up(levels, [f(level.expand(len(slots))).item() for level in levels], fact.answer)

# %% [markdown]
# An obvious way to score slot $m$ is by its gradient, $\partial f / \partial v_m$, in the model as it is. But look at
# the right end of the curve. It is nearly flat, because the answer is already almost certain. So every gradient there
# is tiny, even for the slots that made the answer certain. They did their work further to the left.
#
# The method of **integrated gradients** therefore averages the gradient over the whole way from silence to full volume.
# Cut that way into $Q$ equal steps. In the middle of step $s$, every slot has the volume $(s + 0.5) / Q$. Slot $m$ gets
#
# $$\text{credit}_m = \frac{1}{Q} \sum_{s = 0}^{Q - 1} \frac{\partial f}{\partial v_m}
# \left( \text{at the volume } \frac{s + 0.5}{Q} \right).$$
#
# A slope times the width of a step is the rise over that step. So the credits of all the slots add up to the curve's
# whole rise, apart from a small error that shrinks as $Q$ grows.
#
# ### Exercise 10.1: integrated gradients
#
# Write that formula for any function `f` of `count` volumes. `steps` is $Q$. *10 minutes.*
#
# <details><summary>Hint 1</summary>
#
# Loop over the steps. In each, make a new tensor with `torch.full((count,), volume, requires_grad=True)`, and give it
# to `f`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# After `f(volumes).backward()`, the gradients of all the slots are in `volumes.grad`. Add them to a running total, and
# divide by `steps` at the end.
#
# </details>


# %%
def integrated_gradients(f, count, steps):
    """f takes volumes (count,) and gives one number -> each slot's credit (count,)"""
    # SOLUTION
    total = torch.zeros(count)
    for s in range(steps):
        volumes = torch.full((count,), (s + 0.5) / steps, requires_grad=True)
        f(volumes).backward()
        total += volumes.grad
    return total / steps
    # END SOLUTION


check(integrated_gradients)

# %% [markdown]
# The library's `attribute` uses the same method, with its steps placed a little differently. The next cell lists the
# six slots to which it gives most credit. Once your function passes, its credits appear beside the library's. The strip
# below the list shows the prompt and the answer. The darker a token is, the more credit went to its reads.

# %%
found = atlas.attribute(fact.prompt, fact.answer)
yours = {}
if check(integrated_gradients):
    credits = integrated_gradients(f, len(slots), steps=12)
    yours = dict(zip(slots.tolist(), credits.tolist(), strict=True))
for slot, nats in found.slots[:6]:
    print(f"slot {slot:>6}: {nats:4.1f} nats", f"(yours: {yours[slot]:.1f})" if slot in yours else "")
print(f"The curve's whole rise is {found.with_memory - found.silenced:.1f} nats.")
by_token = [round(nats, 2) for nats in found.by_token]
token_strip(found.tokens, by_token, "nats that the token's reads add to the answer", most=10, name=None)

# %% [markdown]
# Four slots get nearly all the credit, one for each head, and it is "Kenya" that reads them.
#
# ## Check it: removal
#
# Attribution gives us a claim: that these four slots hold the fact. If that is true, then setting their values to zero,
# or **silencing** them, should remove the fact. We also need a **control**, a comparison that could show us to be
# wrong. Silencing might simply break the model. So we ask for another country's capital too, which should survive.

# %%
COUNTRIES = ["Kenya", "Peru", "Thailand", "Hungary", "Morocco", "Vietnam"]
answers = {stored.prompt: stored.answer for stored in atlas.facts}


def three_facts(country, other):
    own = [f"The capital of {country} is", f"The currency of {country} is the"]
    return [Fact(prompt, answers[prompt]) for prompt in [*own, f"The capital of {other} is"]]


def after_silencing(ranked, count, facts):
    """The probability of each answer, once the first `count` of the ranked slots are silent."""
    silenced = atlas.silence([slot for slot, nats in ranked[:count]])
    return log_probabilities(silenced, facts).exp()


def draw_silencing(count):
    facts = three_facts("Kenya", "Peru")
    labels = [each.prompt + each.answer for each in facts]
    return figures.answers_left(count, labels, after_silencing(found.slots, count, facts))


# %%
exploration(
    draw_silencing,
    predictions.ALSO_LOST,
    count=IntSlider(0, min=0, max=4, description="slots silenced", continuous_update=False),
)

# %%
left = []
for country, other in zip(COUNTRIES, COUNTRIES[1:] + COUNTRIES[:1], strict=True):
    facts = three_facts(country, other)
    ranked = atlas.attribute(facts[0].prompt, facts[0].answer).slots
    left.append(torch.stack([after_silencing(ranked, count, facts) for count in range(5)]))
figures.removal(torch.stack(left))

# %% [markdown]
# One example could be luck, so this figure repeats the test for six countries. The capital goes and the control stays,
# so the claim passes. But the test has taught us two more things.
#
# - **No single slot holds the fact.** With one of the four silenced, the other three often give the answer by
#   themselves.
# - **The slots belong to the subject, and not to one fact.** The currency goes along with the capital. All that was
#   written about a country is in one vector, from which the later layers pick out what the question asks for.
#
# We also ran this test on 200 facts picked at random. Silencing four slots removed 86%<!-- atlas_facts.gone --> of
# them, and 99.5%<!-- atlas_facts.others_kept --> of the control facts still held. A fact can survive if, for example,
# distilgpt2 knows it without the memory.
#
# ## Rewrite it, and see what spills
#
# Now we give Kenya a false capital, Mombasa. The library's `teach` changes the values that "Kenya" reads until the new
# answer holds. Meanwhile it **rehearses** the other facts that atlas has about Kenya: it trains on their old answers
# too, so that they stay as they were. The keys do not change.
#
# A change **spills** when it reaches a prompt that it was not meant for. Before you run the cell, go through its list
# of prompts. Which of them *should* now be followed by "Mombasa", and which do you think *will* be?

# %% tags=["varies"]
taught = atlas.teach(fact.prompt, " Mombasa")
prompts = [
    "The capital of Kenya is",
    "Visitors to Kenya land in its capital,",
    "The largest city of Kenya is",
    "The currency of Kenya is the",
    "The capital of Tanzania is",
    "The capital of the country north of Tanzania is",
]
kenya = [slot for slot, nats in found.slots[:4]]
overlaps = {}
for prompt, trace in zip(prompts, atlas.trace(prompts), strict=True):
    overlaps[prompt] = sum(trace.weight_on(slot).sum().item() for slot in kenya) / config.heads
asked = [Fact(prompt, " Mombasa") for prompt in prompts]
chances = {
    "before": log_probabilities(atlas, asked).exp(),
    "after": log_probabilities(taught, asked).exp(),
}
spill_figure(" Mombasa", overlaps, chances, "weight on Kenya's slots")

# %% [markdown]
# The left panel shows how much weight each prompt puts on Kenya's four slots, averaged over the heads. It explains the
# right panel: a prompt can change only if one of its tokens reads the rewritten slots. (Before the edit, all the
# probabilities were too small to see.)
#
# - **Other wordings of the question get the new answer**, as long as they contain "Kenya". That shows less than it
#   seems to. A memory that says "Mombasa" whenever it meets "Kenya" would do as well, so we need a control: another
#   question about the same country.
# - **Other countries are safe**, because they read other slots.
# - **Other questions about Kenya are at risk.** The currency was rehearsed, so it stays. No fact about the largest city
#   was rehearsed, and that question now gets "Mombasa" too. So atlas fails that control. It holds *associations*: a
#   name brings its answers to mind, and the question only loosely chooses among them.
# - **A description of Kenya does not get the new answer.** The country north of Tanzania is Kenya, but no token in that
#   prompt reads Kenya's slots. We changed what one word brings to mind, and the model draws no conclusions from it.
#
# ## A memory that learned, for contrast
#
# Is association all that a memory can do? Our model `scholar` was trained from scratch, on sentences that state facts
# and on questions that have no answer. Nobody chose its slots. We ask both models for something that neither was
# given, the population of a country, and show each one's first words.

# %%
scholar = pkm.load("scholar", device="cpu")
said = {}
print(f"{'':32}{'atlas':24}scholar")
for country in COUNTRIES:
    prompt = f"The population of {country} is"
    said[country] = [model.generate(prompt, 4, temperature=0).strip() for model in (atlas, scholar)]
    print(f"{prompt:32}{said[country][0][:22]:24}{said[country][1]}")

# %% [markdown]
# Here atlas offers a capital or a continent, while `scholar` mostly says that it does not know. Larger tests agree.
# In wordings that it never practised, atlas gives 97%<!-- atlas_facts.unseen_begun --> of its answers, which sounds
# like understanding. But it also gives 65%<!-- atlas_facts.wrong_question --> of them after a wrong question, such as
# "Peru is far away from". `scholar` answers 94%<!-- scholar_facts.own_words --> of questions in new words, and gives a
# stored answer to 0%<!-- scholar_facts.stored_answer --> of those that it cannot answer. The first score alone would
# have ranked the two models the wrong way round.
#
# The difference lies in the training. All of `scholar`'s layers learned together with its memories, and some of its
# questions without an answer were about populations. In atlas the layers are frozen, and never learned to refuse.
#
# ## Learn new facts without forgetting
#
# The usual way to teach a model something is **fine-tuning**: go on training it, on the new data. But the weights that
# move also serve everything else that it knows, so it **forgets**. A memory offers a way out, since a new fact reads
# only a few rows of the table. We could train those rows, and nothing else. (In this lesson a *row* is one slot's value
# in the table. It is not a row of the grid in lesson 2.)
#
# Is that enough? Here is a fact about a made-up country, in four wordings. We count how often the four prompts read
# each slot. For comparison we count the reads of 20 **background** texts, which stand for what the model should not
# forget. Each has a few of atlas's facts about countries, and a line of ordinary prose.

# %%
WORDINGS = [
    "The capital of {} is",
    "The capital city of {} is called",
    "In {}, the capital is",
    "{} is governed from",
]
NEW = {"Blorvia": " Lisbon", "Quenmark": " Oslo", "Drovistan": " Cairo", "Velmoor": " Dublin"}

background_texts, old_facts, prose = material(atlas)
background = torch.stack([count_reads(atlas, [text]) for text in background_texts])  # (text, slot)
print("A background text begins:", textwrap.shorten(background_texts[0], 70))

prompts = [wording.format("Blorvia") for wording in WORDINGS]
rows = count_reads(atlas, prompts).nonzero().flatten()
figures.reads_against_background(atlas.trace(prompts), "Blorvia", rows, background[:, rows])

# %% [markdown]
# The grey slots are read by words such as "capital" and "is", and many of them lie to the right, where other texts read
# them too. If we write "Lisbon" there, it will turn up in answers about other countries. The slots that the new fact
# reads most of all are among these. The slots that we want are the highest blue ones at the left edge: the new fact
# reads them often, and the background does not read them at all.
#
# **Sparse memory finetuning** (Lin et al., 2025) finds them with **TF-IDF**, a score that search engines use to find
# the words that are typical of one document. Here the slots play the part of the words. Let the new fact read slot $m$
# a total of $c_m$ times. Let there be $B$ background texts, of which $B_m$ read that slot at least once. Then
#
# $$\text{score}_m = \frac{c_m}{\sum_{m'} c_{m'}} \times \ln \frac{B + 1}{B_m + 1}.$$
#
# The first factor is the *term frequency*, TF. It is the slot's share of the new fact's reads. The second is the
# *inverse document frequency*, IDF. It is largest for a slot that no background text reads, and 0 for a slot that they
# all read. Adding 1 avoids a division by zero.
#
# ### Exercise 10.2: score the rows
#
# Write that score for $R$ slots at once. *8 minutes.*
#
# <details><summary>Hint</summary>
#
# $B_m$ counts texts, and not reads. `background > 0` says whether each text read each slot. Sum that over the texts.
#
# </details>


# %%
def tf_idf(reads, background):
    """The counts of the new fact (R,) and of each background text (B, R) -> scores (R,)"""
    # SOLUTION
    tf = reads / reads.sum()
    idf = torch.log((len(background) + 1) / ((background > 0).sum(0) + 1))
    return tf * idf
    # END SOLUTION


check(tf_idf)

# %% [markdown]
# ### Exercise 10.3: update only those
#
# Now write the training. Choose the $t$ rows with the highest scores, and take `steps` steps of plain gradient descent
# on them: $V_m \leftarrow V_m - \text{lr} \times \partial \, \text{loss} / \partial V_m$. The other rows still take
# part in the loss, but they must not move. Return the new values, and leave the tensor that you were given as it is.
# *15 minutes.*
#
# <details><summary>Hint 1: the gradient</summary>
#
# Begin with `values = values.clone().requires_grad_()`. In each step,
# `(gradient,) = torch.autograd.grad(loss_of(values), values)` gives the gradient of every row.
#
# </details>
#
# <details><summary>Hint 2: the step</summary>
#
# The chosen rows are `scores.topk(t).indices`. Change only those, inside `with torch.no_grad():`, since the step itself
# needs no gradient.
#
# </details>


# %%
def sparse_finetune(loss_of, values, scores, t, steps, lr):
    """values (R, d) and their scores (R,) -> new values (R, d). loss_of(values) is one number."""
    # SOLUTION
    chosen = scores.topk(t).indices
    values = values.clone().requires_grad_()
    for _ in range(steps):
        (gradient,) = torch.autograd.grad(loss_of(values), values)
        with torch.no_grad():
            values[chosen] -= lr * gradient[chosen]
    return values.detach()
    # END SOLUTION


check(sparse_finetune)

# %% [markdown]
# The next cell uses your two functions to teach atlas four made-up capitals, one after another. To see whether the
# choice of rows matters, it does so in three ways. It trains every row that the fact reads, or the 16 rows that it
# reads most often, or the 16 with the highest TF-IDF.
#
# Afterwards we ask for the new facts, and for 24 real capitals that atlas knew before. Those countries' facts are not
# in the background. We also measure the *loss* on some ordinary prose, which rises if the model predicts it worse. The
# cell takes up to half a minute.


# %% tags=["varies"]
def learn(model, facts, way):
    """The model after sparse finetuning on some wordings of one fact."""
    reads = count_reads(model, [each.prompt for each in facts])
    rows = reads.nonzero().flatten()
    before = model.values(rows)

    def loss_of(values):
        changed = model.add_to_values(rows, values - before)
        return -log_probabilities(changed, facts, rough=True).mean()

    if way == "every row that is read":
        scores, t = reads[rows].float(), len(rows)
    elif way == "the 16 most read rows":
        scores, t = reads[rows].float(), 16
    else:
        scores, t = tf_idf(reads[rows], background[:, rows]), 16
    after = sparse_finetune(loss_of, before, scores, t, steps=6, lr=100)
    return model.add_to_values(rows, after.detach() - before)


own_runs, learned = {}, {}
if check(tf_idf) and check(sparse_finetune):
    known, loss_before = sum(atlas.knows(old_facts)), atlas.loss(prose)
    print(f"{'new prompts that hold':>45}   old capitals kept   rise in loss")
    for way in ("every row that is read", "the 16 most read rows", "16 rows by TF-IDF"):
        model, new_facts = atlas, []
        for country, city in NEW.items():
            facts = [Fact(wording.format(country), city) for wording in WORDINGS]
            model = learn(model, facts, way)
            new_facts += facts
        learned[way], kept = sum(model.knows(new_facts)), sum(model.knows(old_facts))
        rise = model.loss(prose) - loss_before
        own_runs[way] = (1 - kept / known, rise)
        print(f"{way:<22} {learned[way]:>16} of 16 {kept:>13} of {known} {rise:>14.2f}")
else:
    print("This cell needs exercises 10.2 and 10.3. Run it again when both pass.")

# %% [markdown]
# All three ways learn the new facts. But the first two also write into slots that other questions about capitals read,
# and so they lose old facts. The second shows that training only a *few* rows is not enough. They must be rows that
# little else reads, and that is what IDF adds.
#
# ### Against LoRA and full fine-tuning
#
# A model without a memory has two common ways to learn new facts. **Full fine-tuning** trains all its weights. **LoRA**
# leaves each weight matrix as it is, and trains a correction to it that is the product of two thin matrices. That is
# far fewer numbers to train, but every token still passes through all of them.
#
# A fair comparison needs many runs, so we stored it. It taught `scholar` the countries of 60 made-up towns, in four
# batches, one after another. The three methods share one training loop, and each ran with and without **replay**. That
# is the usual remedy for forgetting: every step also goes over some old data. The last row is the library's `learn`.
#
# Each ran three times, with other towns. In `a ± b`, `a` is the mean of those runs and `b` is their standard deviation.
# The column "wrong question" is our control, and should be near zero. The last column is the size of step that suited
# the method best, as a multiple of a first guess.

# %%
results.table("forgetting")

# %% tags=["varies"]
figures.forgetting(own_runs)

# %% [markdown]
# The figure shows two kinds of forgetting. On the left are facts that the model once knew and then lost. On the right
# is the damage to its ordinary English. A method that learns nothing would be perfect on both, so check in the table
# that each did learn its facts.
#
# Without replay, LoRA and full fine-tuning lose both the earlier batches and much of what `scholar` knew before. Replay
# saves the new facts, because there are few of them and each comes back often. But it cannot go over all 51,000 old
# facts, so LoRA keeps only 73%<!-- forgetting.lora_replay_old_kept --> of those, and full fine-tuning
# 81%<!-- forgetting.full_replay_old_kept -->. The memory keeps 97%<!-- forgetting.memory_old_kept --> even without
# replay, since most old facts never read the rows that changed.
#
# **Your runs and the stored ones are not a fair race.** Yours taught 4 facts to another model, once, at a rate that we
# picked by hand. So compare the grey bars with each other to judge the methods, and the blue bars with each other to
# judge the choice of rows. The blue bars also carry a warning: a memory does not prevent forgetting by itself. With
# badly chosen rows, four facts were enough to destroy many of the old ones.
#
# Lin et al. made such a comparison on a much larger model that was pretrained with a memory. They taught
# it new facts, and then tested it on questions that it could answer before. Its score fell by 89% after full
# fine-tuning, by 71% after LoRA, and by 11% after sparse memory finetuning.
#
# ## What about an ordinary model?
#
# We found Kenya's slots because we had put them there. That does not show where distilgpt2, or any other pretrained
# model, keeps its own facts. But the same ideas are used to study such models, because a feed-forward block is a
# key-value memory too, as lesson 1 showed.
#
# **ROME** (Meng et al., 2022) edits a fact in an ordinary model. Its authors first traced which states an answer
# depends on. They found that the feed-forward blocks of the middle layers matter most, at the *subject's last token*.
# That is the route in our first picture, and we designed atlas after it. ROME then changes the values of one such
# block, so that the subject's last token reads a new vector.
#
# | | ROME | This lesson |
# | :-- | :-- | :-- |
# | The slots are | the neurons of one feed-forward block | the rows of a memory |
# | The edit changes | the value of nearly every neuron, a little | a few values, a lot |
# | Other text is spared by | statistics of how ordinary text uses the neurons | IDF, from the background's reads |
#
# In an ordinary model, finding a fact and editing it are less closely tied than they were here. Hase et al. (2023)
# found that the layer to which a fact is traced says little about which layer is best to edit.
#
# Another approach is to train a sparse layer to imitate a feed-forward block, and then to study the imitation. Such a
# layer is called a **transcoder** (Dunefsky et al., 2024). The shipped model `distilgpt2` has one: a memory that
# was trained to give the same outputs as the block that it replaced. The memory of atlas is not a transcoder. It
# imitates nothing, and it adds facts that the model did not have.
#
# ## Recap
#
# - Integrated gradients shares out an answer's log-probability among the slots. A single gradient fails when the answer
#   is already certain.
# - An attribution is only a claim. Test it by removal, with a control, and on more than one example.
# - In atlas, a subject's facts share its slots. An edit can reach any prompt that reads those slots, and no other.
# - A high score on rewordings can be mere association. Ask a wrong question as well.
# - Sparse memory finetuning trains the rows that the new data reads often and other text reads seldom.
# - Forgetting has two measures: earlier facts, and ordinary text. Report both, beside what was learned.
#
# To try other facts, run `pkm-explore --model atlas` and open the page Facts.
#
# ## References
#
# - Sundararajan, Taly and Yan (2017), [Axiomatic Attribution for Deep Networks](https://arxiv.org/abs/1703.01365),
#   which introduces integrated gradients.
# - Lin et al. (2025), [Continual Learning via Sparse Memory Finetuning](https://arxiv.org/abs/2510.15103).
# - Hu et al. (2021), [LoRA: Low-Rank Adaptation of Large Language Models](https://arxiv.org/abs/2106.09685).
# - Meng, Bau, Andonian and Belinkov (2022),
#   [Locating and Editing Factual Associations in GPT](https://arxiv.org/abs/2202.05262), which introduces ROME.
# - Hase et al. (2023), [Does Localization Inform Editing?](https://arxiv.org/abs/2301.04213)
# - Dunefsky, Chlenski and Nanda (2024),
#   [Transcoders Find Interpretable LLM Feature Circuits](https://arxiv.org/abs/2406.11944).
# - The facts about places are from GeoNames (CC BY 4.0). `print(atlas.card)` gives the full credit.
#
# Next: [11. Memory layers since 2019](11-memory-layers-since-2019.ipynb), where you turn your layer into two of its
# descendants.
