# %% [markdown]
# # 4. Dead slots
#
# A slot learns only when it is read, so a memory of a thousand slots can end up living on a handful. You will make
# that happen, watch it frame by frame, and then prevent it by changing one word.
#
# **Goals.**
#
# - Measure how evenly a memory is used, by usage and KL.
# - Watch a memory collapse in a real training run, and find what provoked it.
# - Write BatchNorm and sphering, and say which fault each of them cures.
# - Keep padding out of the statistics.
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
from pkm_explore.analysis.evaluation import Usage
from pkm_explore.course import Prediction, check, exploration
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
# Two numbers sum up such a picture. Add up the weight $w_{tm}$ that each token $t$ gives to slot $m$, and scale the
# totals to add up to 1:
#
# $$z_m = \frac{\sum_t w_{tm}}{\sum_{m'} \sum_t w_{tm'}}.$$
#
# **Usage** is the share of the $N$ slots that got any weight. The rest are **dead**. But one read in a million tokens
# counts as use, so we also take the **KL divergence** of $z$ from even use:
#
# $$\text{usage} = \frac{|\{m : z_m > 0\}|}{N}, \qquad
# \text{KL} = \sum_m z_m \ln \frac{z_m}{1/N} = \ln N + \sum_m z_m \ln z_m.$$
#
# With natural logarithms its unit is the *nat*. KL is 0 if all slots get the same weight, and $\ln N$ if one slot gets
# it all. If $M$ slots share the weight evenly it is $\ln (N/M)$. So $e^{-\text{KL}}$ reads as "the share of the table
# that is really at work".

# %%
sentence = tiny.trace("The river flows north into the sea.")
in_sentence = sentence.slots.flatten().bincount(sentence.weights.flatten(), minlength=tiny.config().slots)
for tokens, totals in [(index.tokens, index.slot_weights), (len(sentence.tokens), in_sentence)]:
    use = Usage.of(totals)
    print(f"{tokens:>9,} tokens: usage {use.usage:6.1%}, KL {use.kl:.2f}, at work {math.exp(-use.kl):5.1%}")

# %% [markdown]
# That is one memory, measured twice. On one sentence it looks almost dead, because $T$ tokens can read at most $THk$
# slots. **Usage and KL mean nothing without the number of tokens beside them.**
#
# ### Exercise 4.1: usage and KL
#
# Compute both numbers from a record of reads. A dead slot adds nothing to the sum, as $z \ln z \to 0$. *10 minutes.*
#
# <details><summary>Hint</summary>
#
# Many tokens read the same slot, and `totals[slots] += weights` would keep only one of them. Look up `index_add` or
# `bincount`.
#
# </details>
#
# <details><summary>Another hint</summary>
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
# The task is to learn 2,048 made-up facts by heart. Each is a random vector with one of 32 labels. The model is one
# ordinary layer, and on top of it a memory of $32^2$ slots whose output is the 32 logits.
#
# **This run is set up to fail.** Its queries are not normalised, and its learning rate of 0.1 is a hundred times
# Adam's default. That makes the damage show within seconds. We will take these causes apart afterwards.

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
    lambda step: collapse.moment(collapsing, step),
    Prediction(
        "Before training, most of the 1,024 slots are read. More slots would hold more facts, and so lower the "
        "loss. How many are read after 300 steps?",
        ["Nearly all", "About half", "Fewer than one in ten"],
        "Fewer than one in ten",
        "The gradient knows only the slots that were read, so nothing pulls towards the others. Watch the left panel "
        "as you leave step 0: a single step makes the queries alike, and so they find the same slots.",
    ),
    step=SelectionSlider(options=collapse.STEPS),
)

# %%
collapse.strip(collapsing, steps=[0, 3, 12, 45, 120, 300])

# %% [markdown]
# Slots die in whole rows and columns. A sub-key that never makes its half's best $k$ takes all its $n$ slots with it.
#
# ### Why the queries drift
#
# Write each query as the mean of all queries plus a part of its own, $q = \mu + q'$. A slot's score is then
#
# $$s_m = \underbrace{K_m \cdot \mu}_{\text{the same for every input}} + K_m \cdot q'.$$
#
# When $\mu$ is large beside $q'$, the first term picks the winners, and every input reads the same slots. Three
# things then keep it so.
#
# 1. **The winners take the gradient.** An unread slot's value gets none, nor does an unread sub-key.
# 2. **Large steps build $\mu$.** GELU's outputs are mostly positive, so all inputs $x$ to the memory share a common
#    part. Any change to the query matrix moves all queries together by way of that part.
# 3. **The softmax saturates.** As the scores grow, the best slot's weight nears 1. The gradient on the scores nears 0,
#    and the keys have little left to steer by.
#
# That is a story, so test it. Here are two controls, each with one thing changed: a gentle rate (for all but the
# values), and tanh, whose outputs are centred on 0.

# %%
collapse.last_frames(
    {
        "as above": collapsing,
        "rate 0.003, not 0.1": train("none", rate=0.003),
        "tanh, not GELU": train("none", activation=nn.Tanh),
    }
)

# %% [markdown]
# At the gentle rate nothing collapses: usage *rises*, and the facts are learned. With tanh the queries share no
# direction and more slots survive, but the softmax still saturates and little is learned. So the rate is the main
# culprit, and the common part makes it worse.
#
# A memory without normalisation is thus not doomed. It is fragile. And size adds to the trouble: Lample et al. found
# that large memories are used more fully when their queries are normalised.
#
# ## Two faults, two cures
#
# To see what a cure must do, shrink the memory until it can be drawn. Each half of the query has two coordinates. Its
# 16 sub-keys point evenly around a circle, and $k = 1$. So the *direction* of $q_a$ picks the row, and the direction of
# $q_b$ picks the column.
#
# The queries can have two faults. An **offset** moves them all one way. A **correlation** makes the second half a
# near copy of the first. And there are two cures to try. **BatchNorm** gives each coordinate mean 0 and variance 1.
# **Sphering** does that, and also removes the correlations between coordinates.

# %%
exploration(
    query_spread.toy,
    Prediction(
        "There is no offset, and every row and every column is read equally often. But the two halves are strongly "
        "correlated, and about half of the slots are dead. What does BatchNorm do about it?",
        ["It revives nearly all of them", "It revives many of them", "Next to nothing"],
        "Next to nothing",
        "Each coordinate has mean 0 and variance 1 already. The row still gives the column away, so only slots near "
        "the diagonal are read. Try sphering. Then set the correlation to 0, raise the offset, and try both again.",
    ),
    offset=FloatSlider(0, min=0, max=4, step=0.5),
    correlation=FloatSlider(0.98, min=0, max=0.98, step=0.07),
    norm=Dropdown(options=query_spread.CURES, description="cure"),
)

# %%
query_spread.faults_and_cures(offset=4, correlation=0.98)

# %% [markdown]
# The lower row is a fault peculiar to product keys. Every sub-key is in use, yet many *pairs* are not. To fill the
# grid, the two halves must vary independently.
#
# ### BatchNorm
#
# Take the mean $\mu_c$ and the variance $\sigma_c^2$ of each coordinate $c$ over the $T$ tokens of a batch:
#
# $$\mu_c = \frac{1}{T} \sum_t q_{tc}, \qquad \sigma_c^2 = \frac{1}{T} \sum_t (q_{tc} - \mu_c)^2, \qquad
# \hat q_{tc} = \frac{q_{tc} - \mu_c}{\sqrt{\sigma_c^2 + \epsilon}}.$$
#
# The shared term $K_m \cdot \mu$ is gone, and the queries can no longer grow with the weights below them. The library
# then applies a learned gain and shift, as BatchNorm usually does.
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
# BatchNorm uses only the diagonal of the covariance matrix $\Sigma$. Sphering uses all of it. With the eigenvectors of
# $\Sigma$ as the columns of $U$, and its eigenvalues on the diagonal of $\Lambda$:
#
# $$\Sigma = \frac{1}{T} \sum_t (q_t - \mu)(q_t - \mu)^\top = U \Lambda U^\top, \qquad
# \hat q = U \Lambda^{-1/2} U^\top (q - \mu).$$
#
# Read it from the right: centre the cloud, turn it onto its own axes, squeeze each axis to variance 1, and turn it
# back. The new covariance is the identity. This form of whitening is called ZCA.
#
# <details><summary>The cloud is round before the last turn. Why turn it back?</summary>
#
# Eigenvectors have no fixed sign, and swap places when two eigenvalues cross. Without the last $U$, a tiny change in
# $\Sigma$ could flip or swap coordinates, and send every query to other slots. With it, signs and order cancel.
#
# </details>
#
# ### Exercise 4.3: sphering
#
# Sphere a batch of queries. You may assume that no eigenvalue is near 0. *15 minutes.*
#
# <details><summary>Hint</summary>
#
# `eigenvalues, U = torch.linalg.eigh(covariance)`. The power $-1/2$ applies to the eigenvalues, not to the entries of
# $\Sigma$.
#
# </details>
#
# <details><summary>Another hint</summary>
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
# The library follows Rae et al. and spheres by a *moving* mean and covariance, which one small batch cannot upset.
#
# ## The rescue
#
# Now repeat the doomed run. The facts, the first weights and the reckless rate stay as they were. Only the word given
# to `query_norm` changes. Press Play.

# %%
films = {"none": collapsing, "batch": train("batch"), "sphering": train("sphering")}
collapse.side_by_side(films)

# %% [markdown]
# LayerNorm is the other norm that comes to mind, so let it compete too. It normalises each query on its own, across
# its coordinates.

# %%
films["layer"] = train("layer")
collapse.curves(films)

# %%
collapse.last_frames(films)

# %% [markdown]
# With BatchNorm or sphering, hundreds of slots stay alive and the model learns. LayerNorm helps too, since it
# stops the queries from growing. But it never compares one query with another, so it cannot remove what they share.
# Its queries stay more alike, and its KL higher.
#
# The rescue is not complete. The run at the gentle rate, with no normalisation at all, beat every row of this table. A
# norm makes a bad rate survivable, and is no substitute for a good one. And this is one seed: pass another to `train`
# before you trust a small gap.
#
# ## The padding trap
#
# Texts differ in length, so a batch is filled up with padding. The loss ignores it. BatchNorm does not, unless it is
# told to.
#
# Say that a share $p$ of the batch is padding, whose queries all equal $q_\text{pad}$, and that the real queries have
# the mean $\mu$. BatchNorm subtracts the mean of the whole batch, which leaves the real queries with the mean
#
# $$\mu - \big((1 - p)\,\mu + p\,q_\text{pad}\big) = p\,(\mu - q_\text{pad}).$$
#
# That is an offset, made by the very layer that should remove it. Below, the same 2,048 real tokens go through an
# untrained memory, with more and more padding beside them.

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
# With the padding counted, the real queries slide off centre (left), and use grows less even (right). Nothing crashes,
# so this bug is easy to miss. With the library's layer, the cure is to call `memory(x, mask)`.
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
# Batch statistics hide a second trap. Through them, a token's output depends on the tokens *after* it, which a language
# model must not see. In evaluation mode the layer uses stored averages, and the leak closes.

# %%
text, other_ending = inputs[:8], torch.cat([inputs[:4], inputs[100:104]])
for mode in ("train", "eval"):
    memory.train(mode == "train")
    change = (memory(text)[0] - memory(other_ending)[0]).abs().max()
    print(f"In {mode} mode, a new ending changes the first token's output by {change:.3f}")

# %% [markdown]
# So call `eval()` before you measure anything.
#
# ## Does it matter at a sensible rate?
#
# Our collapse was provoked. In this stored experiment nothing is: memories of three sizes learn to imitate a
# feed-forward block of distilgpt2, from its real hidden states. Each kind of normalisation gets the best of the same
# three learning rates.
#
# Follow each line to the right, as the memory grows. Usage should stay high, and the other two panels low. A bar is one
# standard deviation over seeds. All sizes are measured on the same 32,768 tokens, so some fall in usage is to be
# expected of any large memory: compare the lines with each other.

# %%
results.plot("query_norms")

# %% [markdown]
# It matters, but less than our collapse suggests. With no norm, use is the least even at every size, and at $128^2$
# slots a fifth are dead, against 6% with BatchNorm. Yet the error differs by only about one point. And sphering, which
# keeps the most slots alive, has the *highest* error. Usage is a symptom to watch, and not the goal. BatchNorm has the
# lowest error, and is the library's default.
#
# ## Recap
#
# - A slot learns only when it is read. No gradient reaches a dead slot: it comes back only if a query happens by.
# - Usage counts the slots that got any weight, and KL says how unevenly. Give the number of tokens with both.
# - An offset in the queries kills rows and columns. A correlation between the halves kills pairs.
# - BatchNorm removes the offset. Sphering removes the correlation too. LayerNorm guarantees neither.
# - Our collapse came from a reckless learning rate. Normalising made it survivable.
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
