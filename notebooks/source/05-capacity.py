# %% [markdown]
# # 5. Capacity
#
# The promise of a memory is many more weights for hardly any more work. You will test it on facts that no rule can
# compress, against five rivals, and then learn how far such a test can be trusted.
#
# **Goals.**
#
# - Fill a feed-forward block with facts until it overflows, and count what it holds in bits.
# - Place product keys among their relatives: a mixture of experts, flat keys, and a cache of past states.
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
from pkm_explore.course import Prediction, check, exploration
from pkm_explore.course.figures import capacity
from pkm_explore.course.rivals import Cache, Experts, FeedForward

# %% [markdown]
# ## Facts that cannot be compressed
#
# On real text, it is hard to tell what a model has stored from what it has worked out. So we take away everything that
# could be worked out. A **fact** here is a random input of width $d = 16$, with one of $C = 64$ labels drawn at random.
# Like a name and its telephone number, one fact tells you nothing about another.

# %%
d, C = 16, 64


def random_facts(count, seed=0):
    torch.manual_seed(seed)
    return torch.randn(count, d), torch.randint(C, (count,))


capacity.fact_cards(*random_facts(5))

# %% [markdown]
# There is no test set, since there is nothing to generalise to. We train on $F$ facts, and ask for the same ones back.
#
# A label is worth $\log_2 C = 6$ bits, so a model that gets every fact right holds at least $6F$ bits. One that gets
# only a share $p$ right needs fewer. By Fano's inequality, it holds at least
#
# $$F \left[ \log_2 C + p \log_2 p + (1 - p) \log_2 \frac{1 - p}{C - 1} \right] \text{ bits}.$$
#
# The last two terms take away what you would still have to be told: whether the model's answer is right, and if not,
# which of the other $C - 1$ labels is. At $p = 1/C$, which is blind guessing, the bracket is 0.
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
# Every model in this lesson is one block, followed by a linear layer that gives the $C$ logits. Every one gets the same
# 320 steps. Each has its own learning rate: the best of 0.01, 0.03 and 0.1, in a trial on other facts.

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
# Both hold 512 facts. But the feed-forward block's bits peak at a few thousand: it is full. The memory overflows too,
# at a few times as many.
#
# Past the peak, the bits can even fall. More facts get fewer repetitions each, and a half-learned fact earns nothing
# in a count of right answers. So read the peaks as what 320 steps can store, and not as hard limits.
#
# ## Six ways to hold a fact
#
# The memory has far more weights. The feat is to have them without *using* them all. Below, a square is $d$ stored
# numbers. It is coloured if one particular input needs it. So the area of a block is its size, and the coloured area is
# its cost.

# %%
inputs, labels = random_facts(2048)
blocks = {name: make().eval() for name, (make, _) in BLOCKS.items()} | {"cache": Cache(inputs, labels)}
capacity.footprints(blocks, inputs[0])

# %% [markdown]
# All six score some keys, and add up values by those scores. They differ in how much they can skip.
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
# Cut a wide feed-forward block into $G$ small ones, the **experts**. A **router** $R$ has one row for each. The best
# $k$ experts, the set $S$, run, and the others are skipped:
#
# $$s = Rx, \qquad w_g = \frac{e^{s_g}}{\sum_{g' \in S} e^{s_{g'}}}, \qquad
# y = \sum_{g \in S} w_g \, V^{(g)\top} \operatorname{ReLU}\big(K^{(g)} x\big).$$
#
# Score, take the best $k$, softmax, add up: you have met this before. **A memory is a mixture of very many experts,
# each of which is a constant vector.** The router is a matrix of flat keys, and product keys are what makes a router
# for a million experts affordable.
#
# ### Exercise 5.2: a mixture of experts
#
# Write that formula for one input. *15 minutes.*
#
# <details><summary>Hint</summary>
#
# `scores, chosen = (router @ x).topk(k)`. Take the softmax after choosing. A loop over the chosen experts is fine.
#
# </details>
#
# <details><summary>Another hint</summary>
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
# The other five *learn* their keys and values. A cache just writes down what it has seen: each state $e_t$ as a key,
# and its label $c_t$ as the value. To answer a query, the states vote, and similar ones count for more:
#
# $$w = \operatorname{softmax}(\theta\, q \cdot e_1, \dots, \theta\, q \cdot e_F), \qquad
# P(c) = \sum_{t \,:\, c_t = c} w_t.$$
#
# Queries and states are scaled to length 1, and $\theta$ sets how sharp the vote is. A cache learns a fact at first
# sight, with no gradient. But it grows with everything it sees, and never merges two entries into a rule.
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
# Each block gets 2,048 facts, three times over. A seed draws new facts, new first weights and new batches. This cell
# takes some seconds.

# %%
learned, models = {name: [] for name in blocks}, {}
for seed in range(3):
    inputs, labels = random_facts(2048, seed)
    for name in blocks:
        models[name] = Cache(inputs, labels) if name == "cache" else learn(name, inputs, labels)
        learned[name].append(recall(models[name], inputs, labels))
capacity.league_table(blocks, learned, d)

# %% [markdown]
# The counts leave out the last linear layer, which is the same for all that have one. Read the table twice, because
# "fair" has two meanings.
#
# - **At equal work**, compare product keys with the small feed-forward block. The memory wins by far.
# - **At equal size**, compare them with the wide block. Now both learn nearly everything, but the wide block does
#   almost ten times the work.
#
# So the memory's edge is that its weights are cheap to own. The experts make the same bargain, and do about as well.
# Flat keys skip the values but not the keys, so they stay dear. Scores this near 100% cannot rank the leaders. The
# larger experiment at the end of the lesson sets them a harder task.
#
# Multiplications are not seconds, though. We count neither the choosing of the best $k$ nor the fetching of scattered
# rows, and a processor is very good at one dense matrix product. At this size the wide block trains faster than the
# memory does. The saving pays when the table is large.
#
# ### What did they really learn?
#
# Real inputs never come back exactly. Add some noise to each input, and ask again.

# %%
noises, noise = [0, 0.1, 0.2, 0.3, 0.4, 0.6, 0.8, 1], torch.randn_like(inputs)
recalls = {name: [recall(model, inputs + size * noise, labels) for size in noises] for name, model in models.items()}

# %%
exploration(
    lambda noise: capacity.recall_bars(recalls, noises, noise),
    Prediction(
        "Without noise, five of the six recall nearly every fact. Which recalls most when the noise is 0.4 times as "
        "large as the inputs?",
        ["The wide feed-forward block", "Product keys", "The cache"],
        "The cache",
        "A noisy input is mostly still nearest to its own stored state. The trained blocks were only asked to be right "
        "at 2,048 exact points, and nothing told them what to do a little way off.",
    ),
    noise=SelectionSlider(options=noises),
)

# %%
capacity.recall_lines(recalls, noises)

# %% [markdown]
# "Learned" meant less than it seemed to, and product keys are no steadier than the other trained blocks. The cache
# pays for its steadiness by keeping every input whole, and by comparing each query with all of them.
#
# ## What an error bar means
#
# The three seeds above did not quite agree. How large must a gap be before it means something? Try it on a gap that is
# known to be nothing. Two teams train the *same* small block on 1,024 facts, with eight seeds each.

# %%
scores = [share_learned("feed-forward", 1024, seed) for seed in range(100, 116)]

# %% [markdown]
# From $M$ runs with the scores $p_1, \dots, p_M$ and the mean $\bar p$, two quite different bars can be drawn:
#
# $$\text{standard deviation } \sigma = \sqrt{\frac{1}{M - 1} \sum_i (p_i - \bar p)^2}, \qquad
# \text{standard error} = \frac{\sigma}{\sqrt{M}}.$$

# %%
exploration(
    lambda seeds: capacity.two_teams(scores, seeds),
    Prediction(
        "A team runs more and more seeds. Which of its bars shrinks towards zero?",
        ["The standard deviation", "The standard error", "Both"],
        "The standard error",
        "The deviation says how far one run strays, and more runs only measure that better. The error says how far "
        "their mean strays. Note too that one team always “wins”, although the models are the same.",
    ),
    seeds=IntSlider(1, min=1, max=8),
)

# %%
capacity.bar_lengths(scores)

# %% [markdown]
# Four habits follow.
#
# 1. **Ask which bar it is.** Ours, below, are standard deviations.
# 2. **Compare a gap with its own standard error**, which for independent runs is
#    $\sqrt{\sigma_1^2 / M_1 + \sigma_2^2 / M_2}$. A gap under twice that could easily be luck.
# 3. **Distrust a bar from few seeds.** It is itself a noisy estimate. With three seeds a side, ask for about three
#    standard errors.
# 4. **Ask what was varied.** Seeds say nothing about a badly chosen learning rate, or about another data set. A rival
#    that was tuned less will lose with very small error bars.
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
# These three experiments were run beforehand, and their figures come with the package. Rivals had the same tuning, and
# a bar is one standard deviation over seeds. `results.table(name)` gives the numbers.
#
# ### Does a memory add capacity at almost no cost?
#
# There are 32,768 facts. Memories of four sizes each face a feed-forward block and a mixture of experts, matched to
# them once in operations and once in parameters. On the right, the best place to be is the top left corner.

# %%
results.plot("capacity")

# %% [markdown]
# It does. From $16^2$ slots to $128^2$ the memory's work only doubles, and it goes from 7% of the facts to all of them.
# At that cost the experts learn 23%, and the feed-forward block 6%. But look at the solid lines on the left: for each
# *parameter*, the memory holds the fewest. It buys capacity with storage.
#
# ### A learned memory, or a cache?
#
# Now on real text. The language model `tiny` has a learned memory, and its twin has none. Each is also given a cache of
# the last 128 or 2,048 states of the document that it is reading, with the token that followed each as its label. If
# the two kinds of memory held the same things, the cache would help the twin and not the model with a memory.

# %%
results.plot("cache")

# %% [markdown]
# The cache helps both. It takes the twin from a perplexity of 62 to 48, which is more than the memory does (55). Yet
# the model with a memory gains from it too, and reaches 44. One holds what training taught, and the other what this
# document has said.
#
# ### Does it help any model?
#
# A small classifier learns handwritten digits from 900 images, and is tested on 600 others. It gets no extra block, a
# memory, or a feed-forward block with as many weights. There are ten seeds. Apply habit 2 before you read on.

# %%
results.plot("digits")

# %% [markdown]
# The memory trains without trouble, but we cannot tell that it helps. Its lead over no block is about 0.3 points of
# accuracy, little more than one standard error, and its test loss is no lower. Extra capacity is of use only to a model
# that was short of it.
#
# ## Recap
#
# - Random facts measure storage alone. A full block gains no more bits from more facts.
# - Weights set how much a block can hold. Product keys and experts make weights cheap, by skipping most of them.
# - A memory is a mixture of many tiny experts, with a router that costs $\sqrt{N}$.
# - A cache writes at once and keeps everything. A learned memory writes slowly, and its size is fixed.
# - Say what a comparison holds equal: work or size.
# - The standard deviation describes one run, and the standard error their mean. Neither covers unfair tuning.
#
# ## References
#
# - Lample et al. 2019, [Large Memory Layers with Product Keys](https://arxiv.org/abs/1907.05242).
# - Shazeer et al. 2017, [Outrageously Large Neural Networks](https://arxiv.org/abs/1701.06538): the sparse mixture of
#   experts.
# - Grave et al. 2017, [Improving Neural Language Models with a Continuous Cache](https://arxiv.org/abs/1612.04426).
#
# Next: [6. Train a language model](06-language-model.ipynb), on a text of your own.
