# %% [markdown]
# # 5. Capacity
#
# A memory promises many more weights for hardly any more work. You will test that promise on facts that can only be
# learned by heart, and compare the memory with five rivals. Then you will see how far such a test can be trusted.
#
# **Goals.**
#
# - Give a feed-forward block more and more facts until it is full, and count what it holds in bits.
# - Compare product keys with their relatives: flat keys, a mixture of experts, and a cache.
# - Compare models fairly, at equal work and at equal size.
# - Say what an error bar does and does not tell you.
#
# **Prerequisites.** The ideas of [lessons 1](01-key-value-memory.ipynb) and [2](02-product-search.ipynb), but none of
# their answers. Cross-entropy and standard deviation.
#
# **Time.** about 75 minutes

# %%
import math

import torch
import torch.nn.functional as F
from ipywidgets import IntSlider, SelectionSlider
from torch import nn

import pkm_explore as pkm
from pkm_explore import results
from pkm_explore.course import check, exploration, predictions
from pkm_explore.course.figures import capacity
from pkm_explore.course.rivals import Cache, Experts, FeedForward

# %% [markdown]
# ## Facts that cannot be compressed
#
# On real text, it is hard to tell what a model has stored from what it has worked out by a rule. So we use data that
# follows no rule. A **fact** here is a random input vector of width $d = 16$, with one of $C = 64$ labels drawn at
# random. As with names and telephone numbers, one fact tells you nothing about another.

# %%
d, C = 16, 64


def random_facts(count, seed=0):
    torch.manual_seed(seed)
    return torch.randn(count, d), torch.randint(C, (count,))


capacity.fact_cards(*random_facts(5))

# %% [markdown]
# There is no separate test set, because no model could guess the label of an input that it has not seen. We train on
# $F$ facts, and then ask for the same ones back.
#
# How much has a model stored? Naming one of $C = 64$ labels takes $\log_2 C = 6$ bits. So a model that gets every fact
# right must hold at least $6F$ bits. A model that gets only a share $p$ of them right can manage with fewer. A result
# from information theory, Fano's inequality, says that it holds at least
#
# $$F \left[ \log_2 C + p \log_2 p + (1 - p) \log_2 \frac{1 - p}{C - 1} \right] \text{ bits}.$$
#
# The first term in the bracket is the 6 bits of a whole label. The other two are negative. They subtract what you would
# still need to be told after hearing the model's answer: whether that answer is right, and if it is not, which of the
# other $C - 1$ labels is. A model that only guesses has $p = 1/C$, and then the bracket is 0.
#
# ### Exercise 5.1: from accuracy to bits
#
# Write that formula. It must work for a model that gets everything right, too. *5 minutes.*
#
# <details><summary>Hint</summary>
#
# At $p = 1$ the last term is $0 \log 0$, which counts as 0. `math.log2(0)` raises an error, so treat that case apart.
#
# </details>


# %%
def bits_learned(facts, C, p):
    """The number of facts, the number of labels, and the share that is right (1/C to 1) -> bits"""
    # SOLUTION
    wrong = (1 - p) * math.log2((1 - p) / (C - 1)) if p < 1 else 0
    return facts * (math.log2(C) + p * math.log2(p) + wrong)
    # END SOLUTION


check(bits_learned)

# %% [markdown]
# ## Fill a block until it overflows
#
# Every model in this lesson is one block, followed by a linear layer that gives a score to each of the $C$ labels. The
# next cell defines five kinds of block, which we will look at shortly. All of them train for 320 steps. Each has its
# own learning rate: whichever of 0.01, 0.03 and 0.1 did best in a trial on other facts.

# %%
MEMORY = {"sub_keys": 32, "heads": 2, "k": 4, "key_dim": 16, "query_norm": "batch"}
BLOCKS = {  # how to make each, and its learning rate
    "feed-forward": (lambda: FeedForward(d, hidden=64), 0.1),
    "wide feed-forward": (lambda: FeedForward(d, hidden=512), 0.03),
    "experts": (lambda: Experts(d, experts=16, hidden=32, k=2), 0.03),
    "flat keys": (lambda: pkm.ProductKeyMemory(d, **MEMORY, flat_keys=True), 0.03),
    "product keys": (lambda: pkm.ProductKeyMemory(d, **MEMORY), 0.03),
}


def learn(name, inputs, labels, steps=320):
    make, rate = BLOCKS[name]
    model = nn.Sequential(make(), nn.Linear(d, C))
    optimizer = pkm.make_optimizer(model, lr=rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for batch in torch.randint(len(inputs), (steps, 256)):
        optimizer.zero_grad()
        F.cross_entropy(model(inputs[batch]), labels[batch]).backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@torch.no_grad()
def recall(model, inputs, labels):
    return (model(inputs).argmax(-1) == labels).float().mean().item()


def share_learned(name, count, seed=0):
    facts = random_facts(count, seed)
    return recall(learn(name, *facts), *facts)


# %% [markdown]
# Start with two of them: the small feed-forward block, and a memory of $32^2$ slots. They cost about the same to run,
# as you will see below. Give each more and more facts.

# %%
counts = [512, 1024, 2048, 4096]
filled = {name: [share_learned(name, count) for count in counts] for name in ("feed-forward", "product keys")}
capacity.filling(counts, filled, C)

# %% [markdown]
# Both can hold 512 facts. With more facts, the feed-forward block's bits stop growing at a few thousand: the block is
# full. The memory fills up too, but only at a few times as many bits.
#
# Past the peak, the bits can even fall, for two reasons. The number of steps is fixed, so with more facts each one is
# seen less often. And we count only right answers, so a fact that is half learned earns nothing. The peaks show what
# 320 steps of training can store. They are not absolute limits.
#
# ## Six ways to hold a fact
#
# The memory holds more because it has far more weights. What is special is that any one input uses only a few of them.
# In the picture below, each square stands for $d$ stored numbers. A square is coloured if one particular input needs
# it. So the whole area of a block shows its size, and the coloured area shows the work for one input.

# %%
inputs, labels = random_facts(2048)
blocks = {name: make().eval() for name, (make, _) in BLOCKS.items()} | {"cache": Cache(inputs, labels)}
capacity.footprints(blocks, inputs[0])

# %% [markdown]
# All six compare the input with some keys, and use the scores to blend some values. They differ in how much they can
# skip. The last column of the table counts the work. For the two memories, its three terms are for making the query,
# scoring the keys and reading the values, in each of $H$ heads. The experts and the cache are new, and the next two
# sections explain them.
#
# | Block | It scores | It reads | Multiplications for one input |
# | --- | --- | --- | --- |
# | feed-forward, $N$ neurons | every key | every value | $2Nd$ |
# | $G$ experts of $N/G$ neurons | a router, then the keys of $k$ experts | their values | $Gd + 2k(N/G)\,d$ |
# | flat keys | every key | $k$ values a head | $H(d\,d_q + N d_q + kd)$ |
# | product keys | $2n$ sub-keys | $k$ values a head | $H(d\,d_q + \sqrt{N} d_q + kd)$ |
# | cache of $F$ states | every state | their labels | $Fd$ |
#
# ### A mixture of experts
#
# Cut a wide feed-forward block into $G$ small blocks, called **experts**. Expert $g$ has the keys $K^{(g)}$ and the
# values $V^{(g)}$. A matrix $R$, called the **router**, has one row for each expert, and gives each a score. Only the
# $k$ experts that score best are run. We call their set $S$, and blend their outputs by a softmax of their scores:
#
# $$s = Rx, \qquad w_g = \frac{e^{s_g}}{\sum_{g' \in S} e^{s_{g'}}}, \qquad
# y = \sum_{g \in S} w_g \, V^{(g)\top} \operatorname{ReLU}\big(K^{(g)} x\big).$$
#
# You have met these steps before: score, take the best $k$, apply a softmax, and add up. **A memory is a mixture of
# very many experts, in which each expert simply returns a fixed vector, its value.** The rows of the router play the
# part of flat keys. With a million experts, such a router would be far too slow, and that is the problem that product
# keys solve.
#
# ### Exercise 5.2: a mixture of experts
#
# Write that formula for one input. *15 minutes.*
#
# <details><summary>Hint 1</summary>
#
# `scores, chosen = (router @ x).topk(k)`. Take the softmax after choosing. A loop over the chosen experts is fine.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Expert `g` gives `(keys[g] @ x).relu() @ values[g]`.
#
# </details>


# %%
def mixture_of_experts(x, router, keys, values, k):
    """x (d,), router (G, d), keys and values (G, neurons, d) -> y (d,)"""
    # SOLUTION
    scores, chosen = (router @ x).topk(k)
    outputs = torch.stack([(keys[g] @ x).relu() @ values[g] for g in chosen])
    return scores.softmax(0) @ outputs
    # END SOLUTION


check(mixture_of_experts)

# %% [markdown]
# ### A cache of past states
#
# The other five blocks *learn* their keys and values. A **cache** just writes down what it has seen. It stores each
# input, or *state*, $e_t$ as a key, and that input's label $c_t$ as the value. To answer a query $q$, every stored
# state votes for its own label. States that are more like the query get a larger vote $w_t$, and $P(c)$ is the total
# vote for the label $c$:
#
# $$w = \operatorname{softmax}(\theta\, q \cdot e_1, \dots, \theta\, q \cdot e_F), \qquad
# P(c) = \sum_{t \,:\, c_t = c} w_t.$$
#
# Queries and states are scaled to length 1, so their dot product is the cosine of the angle between them. The larger
# $\theta$ is, the more of the vote goes to the nearest state. A cache learns a fact the first time that it sees it,
# with no gradient descent. But it grows with everything that it sees, and it never combines several entries into a
# rule.
#
# ### Exercise 5.3: let the cache vote
#
# Compute $P(c)$ for every label. The vectors have length 1 already. *10 minutes.*
#
# <details><summary>Hint</summary>
#
# Several states may have the same label, and their weights must add up. Try `index_add`, or multiply by
# `F.one_hot(labels, C).float()`.
#
# </details>


# %%
def cache_vote(query, states, labels, C, theta):
    """query (d,), states (F, d), labels (F,) -> the probabilities of the labels, (C,)"""
    # SOLUTION
    weights = (theta * states @ query).softmax(0)
    return torch.zeros(C).index_add(0, labels, weights)
    # END SOLUTION


check(cache_vote)

# %% [markdown]
# ## The contest
#
# Each block now learns 2,048 facts. We repeat this with three random seeds, and each seed gives new facts, new initial
# weights and new batches. This cell takes some seconds.

# %% tags=["varies"]
learned, models = {name: [] for name in blocks}, {}
for seed in range(3):
    inputs, labels = random_facts(2048, seed)
    for name in blocks:
        models[name] = Cache(inputs, labels) if name == "cache" else learn(name, inputs, labels)
        learned[name].append(recall(models[name], inputs, labels))
capacity.league_table(blocks, learned, d)

# %% [markdown]
# The counts leave out the last linear layer, which is the same size in every model that has one. A fair comparison must
# hold something equal, and there are two things that we might choose.
#
# - **At equal work**, compare product keys with the small feed-forward block. The memory wins by far.
# - **At equal size**, compare them with the wide block. Now both learn nearly everything, but the wide block does
#   almost ten times the work.
#
# So the memory's advantage is that extra weights add almost no work. The experts have the same advantage, and do about
# as well. Flat keys skip most of the values but none of the keys, so they remain expensive. Several blocks score nearly
# 100% here, so this task cannot rank them. The larger experiment at the end of the lesson is harder.
#
# Fewer multiplications do not always mean less time, though. Our count leaves out choosing the best $k$, and fetching
# rows from all over the table. And a processor is very quick at one large matrix product. At this small size, the wide
# block in fact trains faster than the memory. The memory saves time only when its table is large.
#
# ### What did they really learn?
#
# Real inputs never come back exactly. Add some noise to each input, and ask again.

# %%
noises, noise = [0, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1], torch.randn_like(inputs)
recalls = {name: [recall(model, inputs + size * noise, labels) for size in noises] for name, model in models.items()}

# %%
exploration(
    lambda noise: capacity.recall_bars(recalls, noises, noise), predictions.NOISE, noise=SelectionSlider(options=noises)
)

# %%
capacity.recall_lines(recalls, noises)

# %% [markdown]
# So "learned" meant less than it seemed to. A little noise makes the trained blocks forget many facts, and product keys
# cope no better than the others. The cache copes best. Its price is that it stores every input in full, and compares
# each query with all of them.
#
# ## What an error bar means
#
# The three seeds above did not give quite the same scores. So how large must the gap between two models be, before it
# means something? To get a feel for that, we look at a case in which we know that the true gap is zero. Two teams train
# the *same* small block on 1,024 facts, with eight seeds each.

# %%
scores = [share_learned("feed-forward", 1024, seed) for seed in range(100, 116)]

# %% [markdown]
# Say that $M$ runs give the scores $p_1, \dots, p_M$, with the mean $\bar p$. An error bar around that mean can show
# either of two quite different things:
#
# $$\text{standard deviation } \sigma = \sqrt{\frac{1}{M - 1} \sum_i (p_i - \bar p)^2}, \qquad
# \text{standard error} = \frac{\sigma}{\sqrt{M}}.$$

# %%
exploration(
    lambda seeds: capacity.two_teams(scores, seeds), predictions.SHRINKING_BAR, seeds=IntSlider(1, min=1, max=8)
)

# %%
capacity.bar_lengths(scores)

# %% [markdown]
# Four habits follow.
#
# 1. **Ask which kind of bar it is.** In this course, the bars of the stored experiments are standard deviations.
# 2. **Compare a gap with its own standard error.** For two independent sets of runs, the standard error of the gap
#    between their means is $\sqrt{\sigma_1^2 / M_1 + \sigma_2^2 / M_2}$. A gap of less than twice that could easily be
#    luck.
# 3. **Distrust a bar from few seeds.** The bar is itself only an estimate. With three seeds for each model, ask for a
#    gap of about three standard errors.
# 4. **Ask what was varied.** Changing the seed tells you nothing about a badly chosen learning rate, or about other
#    data. A rival that was tuned less carefully can lose on every seed, with very small error bars.
#
# ### Exercise 5.4: both bars
#
# Sum up the scores of several seeds by their mean and both bars. *5 minutes.*
#
# <details><summary>Hint</summary>
#
# The deviation divides by $M - 1$, because the mean was fitted to the same scores. `torch.std` does so by default, and
# NumPy's `std` does not.
#
# </details>


# %%
def error_bars(scores):
    """scores (M,), one for each seed -> three numbers: the mean, the standard deviation and the standard error"""
    # SOLUTION
    deviation = scores.std()
    return scores.mean(), deviation, deviation / math.sqrt(len(scores))
    # END SOLUTION


check(error_bars)

# %% [markdown]
# ## The same questions, at a larger size
#
# The next three experiments take too long for a lesson, so we ran them beforehand and stored the results. Every rival
# was tuned with the same effort. An error bar is one standard deviation over seeds. To see the numbers behind a plot,
# call `results.table` with the same name.
#
# ### Does a memory add capacity at almost no cost?
#
# There are now 32,768 facts, and memories of four sizes. Each memory has four rivals. Two are feed-forward blocks: one
# does the same work as the memory (dashed lines), and one has the same number of weights (solid lines). The other two
# are mixtures of experts, sized in the same two ways. The right panel shows the same runs against their work, so the
# best place to be is its top left corner.

# %%
results.plot("capacity")

# %% [markdown]
# It does. From $16^2$ slots to $128^2$ the memory's work only doubles, and it goes from learning
# 7%<!-- capacity.small --> of the facts to learning all of them. With the same work as the largest memory, the experts
# learn 23%<!-- capacity.experts -->, and the feed-forward block 6%<!-- capacity.block -->. But look at the solid lines
# on the left. With the same number of weights, the memory learns the fewest facts. So a memory saves work, and pays for
# that with storage.
#
# ### A learned memory, or a cache?
#
# Now we turn to real text. The language model `tiny` has a learned memory. Its **twin** is a model that was built and
# trained in the same way, but without the memory. We also give each of them a cache. The cache holds the states of the
# last 128 or 2,048 tokens of the document that the model is reading, and a state's label is the token that came next.
#
# The plot shows *perplexity*, a measure of how unsure a model is about the next token. Lower is better, and lesson 6
# defines it. If a learned memory and a cache held the same information, the cache would help the twin but not `tiny`.

# %%
results.plot("cache")

# %% [markdown]
# The cache helps both. The twin's perplexity is 62<!-- cache.twin -->. A learned memory lowers that to
# 55<!-- cache.memory -->, and a cache lowers it to 48<!-- cache.twin_long -->. Both together reach
# 44<!-- cache.memory_long -->. So they hold different things: the memory holds what training taught, and the cache
# holds what this document has said.
#
# ### Does it help any model?
#
# A small classifier learns to read handwritten digits from 900 images, and is tested on 600 others. We try it in three
# forms: as it is, with a memory added, and with a feed-forward block of the same size added. There are ten seeds.
# Before you read on, use habit 2 to judge whether the gaps mean anything.

# %%
results.plot("digits")

# %% [markdown]
# The memory trains without trouble, but we cannot tell that it helps. Its accuracy is about 0.3<!-- digits.lead -->
# percentage points above that of the plain classifier, which is little more than one standard error. Its loss on the
# test images is no lower. Extra capacity helps only a model that was short of capacity.
#
# ## Recap
#
# - Random facts measure storage and nothing else. Once a block is full, more facts add no more bits.
# - The number of weights sets how much a block can hold. Product keys and experts can afford many weights, because each
#   input skips most of them.
# - A memory is like a mixture of many tiny experts, whose router costs only about $\sqrt{N}$.
# - A cache stores a fact at once, and keeps growing. A learned memory stores facts slowly, and its size is fixed.
# - Say what a comparison holds equal: work or size.
# - The standard deviation says how much one run varies, and the standard error how much the mean of the runs does.
#   Neither reveals unfair tuning.
#
# ## References
#
# - Lample et al. 2019, [Large Memory Layers with Product Keys](https://arxiv.org/abs/1907.05242).
# - Shazeer et al. 2017, [Outrageously Large Neural Networks](https://arxiv.org/abs/1701.06538): the sparse mixture of
#   experts.
# - Grave et al. 2017, [Improving Neural Language Models with a Continuous Cache](https://arxiv.org/abs/1612.04426).
#
# Next: [6. Train a language model](06-language-model.ipynb), on a text of your own.
