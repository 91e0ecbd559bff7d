# %% [markdown]
# # 4. Dead slots
#
# A slot learns only when it is read. So a memory of a thousand slots can end up using only a handful of them, which is
# called a **collapse**. In this lesson you make a memory collapse, watch it happen step by step, and then prevent it by
# changing one setting.
#
# **Goals.**
#
# - Measure how evenly a memory is used, with two numbers.
# - Watch a memory collapse in a real training run, and find out why it did.
# - Write two ways of normalising the queries, BatchNorm and sphering, and say which fault each of them cures.
# - See how the padding in a batch can spoil BatchNorm, and prevent that.
#
# **Prerequisites.** The ideas of [lesson 3](03-the-layer.ipynb), but none of its answers. Mean, variance and
# covariance. Exercise 4.3 uses eigenvectors.
#
# **Time.** about 70 minutes

# %%
import math

import torch
import torch.nn.functional as F
from ipywidgets import Dropdown, FloatSlider, SelectionSlider
from torch import nn

import pkm_explore as pkm
from pkm_explore import results
from pkm_explore.analysis.slot_usage import Usage, weight_by_slot
from pkm_explore.course import check, exploration, predictions
from pkm_explore.course.figures import collapse, query_spread
from pkm_explore.views.grids import usage_grid

# %% [markdown]
# ## How much of a memory is alive?
#
# First, a healthy memory. Each pixel is one slot of the shipped model `tiny`. The bluer it is, the more weight that
# slot got over a long text. A slot that was never read would be orange.

# %%
tiny = pkm.load("tiny", device="cpu")
index = tiny.slots().index
usage_grid(index.slot_weights)

# %% [markdown]
# We would like to sum up such a picture in numbers. Let $w_{tm}$ be the weight that token $t$ gives to slot $m$. Add up
# each slot's weights over the whole text, and divide by the total for all slots. The result $z_m$ is slot $m$'s share
# of all the weight:
#
# $$z_m = \frac{\sum_t w_{tm}}{\sum_{m'} \sum_t w_{tm'}}.$$
#
# The first measure is **usage**: the share of the $N$ slots that got any weight at all. The other slots are **dead**.
# Usage is a generous measure, since a slot counts even if it is read only once in a million tokens. So we also measure
# how far the shares $z_m$ are from being equal, with $1/N$ for every slot. That measure is the Kullback–Leibler
# divergence, or **KL** for short:
#
# $$\text{usage} = \frac{|\{m : z_m > 0\}|}{N}, \qquad
# \text{KL} = \sum_m z_m \ln \frac{z_m}{1/N} = \ln N + \sum_m z_m \ln z_m.$$
#
# KL is 0 if all slots get the same weight. It is $\ln N$ if one slot gets all of it. (With natural logarithms, its unit
# is called the *nat*.)
#
# Here is a way to get a feel for KL. If $M$ slots share the weight equally and the rest get none, then KL is
# $\ln (N/M)$, and so $e^{-\text{KL}} = M/N$. You can therefore read $e^{-\text{KL}}$ as the share of the table that is
# really at work.

# %%
sentence = tiny.trace("The river flows north into the sea.")
in_sentence = weight_by_slot(sentence.slots, sentence.weights, tiny.config().slots)
for tokens, totals in [(index.tokens, index.slot_weights), (len(sentence.tokens), in_sentence)]:
    use = Usage.of(totals)
    print(f"{tokens:>9,} tokens: usage {use.usage:6.1%}, KL {use.kl:.2f}, at work {math.exp(-use.kl):5.1%}")

# %% [markdown]
# Both lines describe the same memory. On one sentence it looks almost dead, but only because the sentence is short.
# With $H$ heads that each read $k$ slots, $T$ tokens can read at most $THk$ slots. **So whenever you report usage or
# KL, say how many tokens were read.**
#
# ### Exercise 4.1: usage and KL
#
# Compute both numbers from a list of the slots that were read and their weights. A dead slot adds nothing to the sum in
# KL, because $z \ln z$ tends to 0 as $z$ does. *10 minutes.*
#
# <details><summary>Hint 1</summary>
#
# First add up the weights of each slot. Several tokens may read the same slot, and `totals[slots] += weights` would
# keep only one of their weights. Look up `index_add` or `bincount`, which keep them all.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# To PyTorch, `0 * log(0)` is NaN. Leave the dead slots out, or use `torch.xlogy`.
#
# </details>


# %%
def usage_and_kl(slots, weights, N):
    """slots and weights (T, k), of a memory with N slots -> two numbers: usage from 0 to 1, and KL in nats"""
    # SOLUTION
    totals = torch.zeros(N).index_add(0, slots.flatten(), weights.flatten())
    z = totals / totals.sum()
    return (z > 0).float().mean(), math.log(N) + torch.xlogy(z, z).sum()
    # END SOLUTION


check(usage_and_kl)

# %% [markdown]
# ## Watch a collapse
#
# The task is to learn 2,048 made-up facts by heart. Each fact is a random vector with one of 32 labels. The model is a
# linear layer, then GELU, and then a memory of $32^2$ slots. The memory's 32 outputs are the *logits*: the scores that
# a softmax turns into the labels' probabilities.
#
# **This run is set up to fail.** Its queries are not normalised, and its learning rate of 0.1 is a hundred times Adam's
# default. That makes the damage show within seconds. Afterwards we will find out which of these causes matters more.

# %%
torch.manual_seed(0)
inputs, labels = torch.randn(2048, 32), torch.randint(32, (2048,))


def train(query_norm, rate=0.1, activation=nn.GELU, seed=1):
    torch.manual_seed(seed)
    memory = pkm.ProductKeyMemory(128, sub_keys=32, heads=1, k=4, key_dim=16, out_dim=32, query_norm=query_norm)
    model = nn.Sequential(nn.Linear(32, 128), activation(), memory)
    optimizer, film = pkm.make_optimizer(model, lr=rate, value_lr=0.1), []
    for step in range(301):
        if step in collapse.STEPS:
            film.append(collapse.take_frame(model, inputs, labels, step))  # on all 2,048 inputs
        batch = torch.randint(len(inputs), (256,))
        optimizer.zero_grad()
        F.cross_entropy(model(inputs[batch]), labels[batch]).backward()
        optimizer.step()
    return film


collapsing = train("none")

# %%
exploration(
    lambda step: collapse.moment(collapsing, step), predictions.SLOTS_READ, step=SelectionSlider(options=collapse.STEPS)
)

# %% tags=["varies"]
collapse.strip(collapsing, steps=[0, 3, 12, 45, 120, 300])

# %% [markdown]
# Slots die in whole rows and columns. If a sub-key is never among the best $k$ of its half, then none of the $n$ slots
# that share it can be read.
#
# ### Why the queries drift
#
# Let $\mu$ be the mean of all the queries. Any one query is then $q = \mu + q'$, where $q'$ is the part that depends on
# the input. A slot's score splits in the same way:
#
# $$s_m = \underbrace{K_m \cdot \mu}_{\text{the same for every input}} + K_m \cdot q'.$$
#
# If $\mu$ is much longer than $q'$, the first term decides which slots win. That term is the same for every input, so
# every input reads the same slots. Three effects push the memory into this state and keep it there.
#
# 1. **Large steps make $\mu$ grow.** GELU's outputs are mostly positive, so all the inputs to the memory point in
#    roughly the same direction. A large change to the query's matrix therefore moves all the queries in roughly the
#    same direction too.
# 2. **Only the winners learn.** The values and sub-keys that are not read get no gradient, so nothing brings them back.
# 3. **The softmax saturates.** As the scores grow, the best slot's weight gets close to 1. The output is then almost
#    that slot's value, and as lesson 3 showed, the scores get almost no gradient. So the keys stop learning.
#
# So far this is only an explanation, and we should test it. Here are two *controls*: runs that differ from the first in
# just one thing. One has a gentle learning rate, for everything but the values. The other uses tanh in place of GELU,
# because the outputs of tanh are centred on 0.

# %% tags=["varies"]
collapse.last_frames(
    {
        "as above": collapsing,
        "rate 0.003, not 0.1": train("none", rate=0.003),
        "tanh, not GELU": train("none", activation=nn.Tanh),
    }
)

# %% [markdown]
# In the table, a mean cosine near 1 says that the queries all point the same way. A largest weight near 1 says that the
# softmax has saturated.
#
# At the gentle rate nothing collapses: usage *rises*, and the facts are learned. With tanh, the queries no longer point
# the same way, and more slots survive. But the softmax still saturates, and little is learned. So the high learning
# rate is the main cause, and GELU's positive outputs make it worse.
#
# So a memory without normalisation does not always collapse, but it is fragile. Large memories are more at risk: Lample
# et al. found that they use more of their slots when their queries are normalised.
#
# ## Two faults, two cures
#
# To see what a cure must do, we use a memory that is small enough to draw. Each half of the query has two coordinates,
# so it is a point in a plane. Each half has 16 sub-keys, spread evenly around a circle, and $k = 1$. The best sub-key
# is the one that points most nearly the same way as the half query. So the *direction* of $q_a$ picks the row, and the
# direction of $q_b$ picks the column.
#
# The queries can have two faults.
#
# - With an **offset**, their mean is far from zero, so they all point in much the same direction.
# - With a **correlation**, the second half of each query is nearly a copy of its first half.
#
# There are two cures to try.
#
# - **BatchNorm** shifts and scales each coordinate, so that it has mean 0 and variance 1.
# - **Sphering** does that too, and also removes the correlations between the coordinates. Its name comes from its
#   effect: a stretched cloud of queries becomes a round one.

# %%
exploration(
    query_spread.toy,
    predictions.CORRELATED_HALVES,
    offset=FloatSlider(0, min=0, max=4, step=0.5),
    correlation=FloatSlider(0.98, min=0, max=0.98, step=0.07),
    norm=Dropdown(options=query_spread.CURES, description="cure"),
)

# %%
query_spread.faults_and_cures(offset=4, correlation=0.98)

# %% [markdown]
# The lower row of the figure shows the correlation, a fault that only product keys have. Every sub-key is in use, but
# each row is only ever chosen together with a few of the columns. So many slots are dead. To reach the whole grid, the
# two halves of the query must vary independently of each other.
#
# ### BatchNorm
#
# Take the mean $\mu_c$ and the variance $\sigma_c^2$ of each coordinate $c$ over the $T$ tokens of a batch:
#
# $$\mu_c = \frac{1}{T} \sum_t q_{tc}, \qquad \sigma_c^2 = \frac{1}{T} \sum_t (q_{tc} - \mu_c)^2, \qquad
# \hat q_{tc} = \frac{q_{tc} - \mu_c}{\sqrt{\sigma_c^2 + \epsilon}}.$$
#
# The queries now have the mean zero, so the term $K_m \cdot \mu$ that all inputs shared is gone. They also have a fixed
# variance, so they stay the same size even if the weights of the earlier layers grow. The tiny $\epsilon$ prevents a
# division by zero. In a real layer, each coordinate is then multiplied by a learned *gain*, and a learned *shift* is
# added.
#
# ### Exercise 4.2: BatchNorm
#
# Write the formula above, with $\epsilon = 10^{-5}$ and no gain or shift. *5 minutes.*
#
# <details><summary>Hint</summary>
#
# Which axis holds the tokens? And `torch.var` divides by $T - 1$ unless you pass `correction=0`.
#
# </details>


# %%
def batch_normalise(queries):
    """queries (T, d_q) -> (T, d_q)"""
    # SOLUTION
    mean, variance = queries.mean(0), queries.var(0, correction=0)
    return (queries - mean) / (variance + 1e-5).sqrt()
    # END SOLUTION


check(batch_normalise)

# %% [markdown]
# ### Sphering
#
# The covariance matrix $\Sigma$ of the queries holds each coordinate's variance on its diagonal. Its other entries say
# how pairs of coordinates vary together. BatchNorm uses only the diagonal, and sphering uses all of it.
#
# Picture the queries as a stretched cloud of points. The eigenvectors of $\Sigma$ are the axes of that cloud, and each
# eigenvalue is the variance along one axis. Put the eigenvectors in the columns of a matrix $U$, and the eigenvalues on
# the diagonal of $\Lambda$. Then
#
# $$\Sigma = \frac{1}{T} \sum_t (q_t - \mu)(q_t - \mu)^\top = U \Lambda U^\top, \qquad
# \hat q = U \Lambda^{-1/2} U^\top (q - \mu).$$
#
# Read the second formula from right to left.
#
# 1. Subtracting $\mu$ moves the cloud's centre to zero.
# 2. $U^\top$ turns the cloud, so that its axes lie along the coordinate axes.
# 3. $\Lambda^{-1/2}$ scales each axis to variance 1. The cloud is now round.
# 4. $U$ turns it back.
#
# The new covariance is the identity matrix. Elsewhere you may see this called ZCA whitening.
#
# <details><summary>The cloud is round before the last turn. Why turn it back?</summary>
#
# If $u$ is an eigenvector, then so is $-u$, and the computer may return either. It also lists the eigenvectors in the
# order of their eigenvalues, and that order can change. So without the last $U$, a tiny change in $\Sigma$ could flip
# or swap the coordinates of every query, and send it to other slots. The last $U$ has the same flips and swaps as
# $U^\top$, and so undoes them.
#
# </details>
#
# ### Exercise 4.3: sphering
#
# Sphere a batch of queries. You may assume that no eigenvalue is near 0. *15 minutes.*
#
# <details><summary>Hint 1</summary>
#
# `eigenvalues, U = torch.linalg.eigh(covariance)`. The power $-1/2$ applies to the eigenvalues, not to the entries of
# $\Sigma$.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Your queries are rows, so the matrix goes on their right. It is symmetric, and needs no transposing.
#
# </details>


# %%
def sphere(queries):
    """queries (T, d_q) -> (T, d_q), with mean 0 and the identity as covariance"""
    # SOLUTION
    centred = queries - queries.mean(0)
    eigenvalues, U = torch.linalg.eigh(centred.T @ centred / len(queries))
    return centred @ U @ torch.diag(eigenvalues**-0.5) @ U.T
    # END SOLUTION


check(sphere)

# %% [markdown]
# One small batch gives a noisy estimate of $\Sigma$. So the library follows Rae et al., and uses running averages of
# the mean and the covariance over many batches.
#
# ## The rescue
#
# Now repeat the run that collapsed. The facts, the initial weights and the far too high learning rate stay as they
# were. Only the setting `query_norm` changes. Press Play under the figure to watch the training.

# %%
films = {"none": collapsing, "batch": train("batch"), "sphering": train("sphering")}
collapse.side_by_side(films)

# %% [markdown]
# Transformers often use LayerNorm, so let us try that too. BatchNorm takes one coordinate, and normalises it across the
# tokens. LayerNorm takes one token's query, and normalises it across its coordinates.

# %%
films["layer"] = train("layer")
collapse.curves(films)

# %% tags=["varies"]
collapse.last_frames(films)

# %% [markdown]
# With BatchNorm or sphering, hundreds of slots stay alive and the model learns. LayerNorm helps too, since it stops the
# queries from growing. But it looks at one query at a time, so it cannot see or remove the offset that they all share.
# Its queries stay more alike, and its KL stays higher.
#
# The rescue is not complete. The earlier run at the gentle rate had no normalisation at all, and it beat every row of
# this table. Normalising helps a memory to survive a bad learning rate, but a good rate is better still. Note also that
# these runs used one random seed. Before you trust a small gap, pass another `seed` to `train`.
#
# ## The padding trap
#
# The texts in a batch differ in length, so the shorter ones are filled up with dummy tokens, called **padding**. The
# loss ignores the padding. But BatchNorm counts it in its mean and variance, unless it is told which tokens are real.
#
# Say that a share $p$ of the batch is padding, and that every padding token has the same query, $q_\text{pad}$. Let the
# real queries have the mean $\mu$. The mean of the whole batch is then $(1 - p)\,\mu + p\,q_\text{pad}$. BatchNorm
# subtracts that, which leaves the real queries with the mean
#
# $$\mu - \big((1 - p)\,\mu + p\,q_\text{pad}\big) = p\,(\mu - q_\text{pad}).$$
#
# This is not zero. So BatchNorm, which should remove an offset, has left one in. Below, the same 2,048 real tokens go
# through an untrained memory, with more and more padding beside them.

# %%
torch.manual_seed(2)
memory, pad = pkm.ProductKeyMemory(32, sub_keys=32, heads=1, k=4, key_dim=16, query_norm="batch"), torch.randn(32)


def real_queries(share, masked):
    batch = torch.cat([inputs, pad.expand(round(len(inputs) * share / (1 - share)), -1)])
    mask = torch.arange(len(batch)) < len(inputs)  # False at padding
    return memory.queries(batch, mask if masked else None)[mask]


# %%
query_spread.padding(memory, real_queries, shown=0.75)

# %% [markdown]
# When the padding is counted, the real queries slide off centre (left), and the slots are used less evenly (right).
# Nothing crashes, so this bug is easy to miss. The cure is a **mask**: a tensor that is True at the real tokens and
# False at the padding. With the library's layer, call `memory(x, mask)`.
#
# ### Exercise 4.4: leave the padding out
#
# Write BatchNorm again. Take the statistics from the real tokens alone, and return zeros at the padding. *10 minutes.*
#
# <details><summary>Hint</summary>
#
# Setting the padding to zero first is not enough: zeros still count in a mean. `queries[mask]` holds the real rows.
#
# </details>


# %%
def normalise_real_tokens(queries, mask):
    """queries (T, d_q), and mask (T,) which is False at padding -> (T, d_q)"""
    # SOLUTION
    real = queries[mask]
    normalised = (queries - real.mean(0)) / (real.var(0, correction=0) + 1e-5).sqrt()
    return normalised * mask[:, None]
    # END SOLUTION


check(normalise_real_tokens)

# %% [markdown]
# BatchNorm has a second trap. The batch's mean and variance include the tokens that come *later* in the text. So a
# token's output depends a little on the tokens after it, which a language model is meant to predict and must not see.
# In evaluation mode, the layer uses averages that it stored during training, and this leak is closed. The next cell
# changes the end of a text, and looks at the output for its first token.

# %%
text, other_ending = inputs[:8], torch.cat([inputs[:4], inputs[100:104]])
for mode in ("train", "eval"):
    memory.train(mode == "train")
    change = (memory(text)[0] - memory(other_ending)[0]).abs().max()
    print(f"In {mode} mode, a new ending changes the first token's output by {change:.3f}")

# %% [markdown]
# So call `eval()` before you measure anything.
#
# The library's default, `query_norm="causal"`, closes the leak in training too. It is a BatchNorm that takes its mean
# and variance from *earlier* batches, so no token's output depends on the other tokens of its own batch.
#
# ## Does it matter at a sensible rate?
#
# We provoked our collapse on purpose. Does normalising also matter in ordinary training? In this stored experiment,
# memories of three sizes learn to imitate a feed-forward block of distilgpt2, as in lesson 2. Each kind of
# normalisation was tried with the same three learning rates, and its best result is shown.
#
# Follow each line to the right, as the memory grows. High usage is good, and so are a low KL and a low error (the
# variance unexplained). The error bars show how much the results vary between seeds, as one standard deviation. Every
# size is measured on the same 32,768 tokens, so usage falls somewhat in any large memory. Compare the lines with each
# other, and not with 100%.

# %%
results.plot("query_norms")

# %% [markdown]
# Normalising matters, but less than our collapse suggests. Without it, the slots are used least evenly at every size.
# At $128^2$ slots, 21%<!-- query_norms.dead_none --> of them are dead, against 6%<!-- query_norms.dead_batch --> with
# BatchNorm. Yet the errors differ by only about 1<!-- query_norms.gap --> percentage point. And sphering, which keeps
# the most slots alive, has the *highest* error. So watch usage as a warning sign, but do not treat it as the goal.
#
# The lowest errors belong to BatchNorm, with 45.5%<!-- query_norms.error_batch --> at that size, and to the causal
# norm, with 45.3%<!-- query_norms.error_causal -->. So closing the leak costs nothing here.
#
# ## Recap
#
# - A slot learns only when it is read. No gradient reaches a dead slot, so it comes back only if a query happens to
#   find it.
# - Usage is the share of slots that got any weight. KL says how unevenly the weight is spread. Give the number of
#   tokens with both.
# - An offset in the queries kills whole rows and columns. A correlation between the halves kills single slots, although
#   every row and column is in use.
# - BatchNorm removes the offset. Sphering removes the correlation too. LayerNorm guarantees neither.
# - Our collapse came from a far too high learning rate. Normalising the queries let the memory survive it.
# - Mask the padding, and measure in evaluation mode.
#
# ## References
#
# - Lample et al. 2019, [Large Memory Layers with Product Keys](https://arxiv.org/abs/1907.05242): usage, KL, and
#   BatchNorm on the queries.
# - Ioffe and Szegedy 2015, [Batch Normalization](https://arxiv.org/abs/1502.03167).
# - Rae et al. 2019, [Meta-Learning Neural Bloom Filters](https://arxiv.org/abs/1906.04304): sphering.
#
# Next: [5. Capacity](05-capacity.ipynb). The slots are alive, but how much do they hold?
