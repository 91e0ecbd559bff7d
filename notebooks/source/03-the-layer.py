# %% [markdown]
# # 3. The layer
#
# A layer has to learn by gradient descent, but the step "take the best $k$", or **top-k**, has no gradient. In this
# lesson you see why a memory learns all the same. Then you finish a layer of your own, and run a trained language model
# on it.
#
# **Goals.**
#
# - Make several lookups for each token, and combine their results.
# - Say which parameters get a gradient from a token, and derive that gradient.
# - See why top-k makes the output jump, and remove the jump.
# - Update only the rows of the table that were read.
# - Build the whole layer, and match the library's on real weights.
#
# **Prerequisites.** The ideas of [lesson 1](01-key-value-memory.ipynb) and [lesson 2](02-product-search.ipynb), but
# none of their answers. The chain rule, and `nn.Module`.
#
# **Time.** about 90 minutes

# %%
import copy

import torch
from ipywidgets import FloatSlider, IntSlider
from torch import nn

import pkm_explore as pkm
from pkm_explore import results
from pkm_explore.course import check, exploration, predictions
from pkm_explore.course.figures import layer as figures
from pkm_explore.course.sample import read_sample
from pkm_explore.views.grids import read_grid

_ = torch.manual_seed(0)

# %% [markdown]
# ## Heads
#
# Here is the whole layer, with the sizes that it has in the model `tiny`. It has four stages, from left to right. You
# wrote the last three in lessons 1 and 2.

# %%
model = pkm.load("tiny", device="cpu")
figures.layer_diagram(model.config())

# %% [markdown]
# Lesson 2 showed that the winners of one search crowd into a few rows and columns. To reach more of the table, the
# layer searches $H$ times for each token. Each search is called a **head**, and the heads are numbered from 0. A head
# has its own query and its own sub-keys, and takes its own softmax. But all heads read the **same table** of values. In
# the formulas, a raised $h$ marks what belongs to head $h$, and is not a power:
#
# $$q^h = \operatorname{norm}(W_Q^h x), \qquad s^h_{ij} = A^h_i \cdot q^h_a + B^h_j \cdot q^h_b, \qquad
# y^h = \sum_{m \in S^h} w^h_m V_m.$$
#
# Here "norm" stands for BatchNorm. It shifts and scales each coordinate of the query, so that over a batch of tokens
# the coordinate has mean 0 and variance 1. That helps different tokens to find different sub-keys. [Lesson
# 4](04-dead-slots.ipynb) shows what happens without it.
#
# The next picture shows the slots that one real token reads. Each head has its own shape of mark, and a larger mark
# means a larger weight.

# %%
trace = model.trace("The capital of the United")
print("Each head's weights sum to", trace.weights[-1].sum(-1).round(decimals=3).tolist())
read_grid(trace.slots[-1], trace.weights[-1], model.config().sub_keys, side=360)

# %% [markdown]
# The marks of one head line up in a few rows and columns, as in lesson 2. Each head has its own sub-keys, so row 5 can
# look for one thing in head 0 and for something quite different in head 1.
#
# The $H$ heads' results must now become one output. We can add them up, or *concatenate* them: lay them end to end.

# %%
figures.two_combinations(torch.tensor([[1.0, 0, 2], [3, -1, 0], [0, 4, 1]]))

# %% [markdown]
# $$y = \sum_h y^h \qquad \text{or} \qquad y = (y^0, \dots, y^{H-1}).$$
#
# | For an output of width $d$ | Summed, as in Lample et al. | Concatenated, as in attention |
# | --- | --- | --- |
# | Width of a value | $d$ | $d / H$ |
# | Numbers in the table | $N d$ | $N d / H$ |
# | Multiply-adds to read | $H k d$ | $k d$ |
# | A head writes to | the whole output | its own part of the output |
# | A slot's value goes to | the same place, whichever head reads it | a different place for each head |
#
# The right of the picture shows that concatenation can be seen as a sum too. Each head fills its own part of the
# output, and adds zeros to the other parts. Concatenation is cheaper, and it keeps the heads' results apart. But its
# values are narrower, so each slot stores less.
#
# ### Exercise 3.1: combine the heads
#
# Write both ways. *3 minutes.*
#
# <details><summary>Hint</summary>
#
# To sum, add along the axis of the heads, which removes that axis. To concatenate, merge that axis with the last one,
# as `flatten` does.
#
# </details>


# %%
def combine_heads(reads, combine):
    """reads (T, H, width) -> (T, width) if combine is "sum", or (T, H * width) if it is "concat"."""
    # SOLUTION
    return reads.sum(1) if combine == "sum" else reads.flatten(1)
    # END SOLUTION


check(combine_heads)

# %% [markdown]
# Which is better? As in lesson 2, we trained memories to imitate a feed-forward block of distilgpt2, and stored the
# results. The error is the variance unexplained, so lower is better. Every memory here reads 32 slots for each token.
# The error bars show how much the results vary between random seeds.
#
# - The left panel compares summing with concatenation, for four heads. Concatenation has narrower values, and so a
#   smaller table. To be fair to it, we also try it with four times as many slots, which makes the tables equally large.
# - The right panel always sums, and shares the 32 reads between different numbers of heads.

# %%
results.plot("heads")

# %% [markdown]
# Summing wins here. Its error is 48%<!-- heads.summed -->, against 58%<!-- heads.concat --> for concatenation, or
# 55%<!-- heads.concat_large --> when concatenation has a table of equal size. More heads help, but only up to a point.
# One head that reads all 32 slots has an error of 50%<!-- heads.one -->, and eight heads do no better than four.
#
# ## Where gradients flow
#
# Send one token through a small layer with one head, and call `backward`. Which parameters get a gradient?

# %%
small = pkm.ProductKeyMemory(16, sub_keys=8, heads=1, k=4, key_dim=8, query_norm="none")
small(torch.randn(16)).square().sum().backward()
figures.gradient_map(small)

# %% [markdown]
# Only the $k$ values that were read get a gradient, along with the sub-keys of their rows and columns. The query's
# matrix $W_Q$ gets one too, but is not drawn.
#
# How can the sub-keys get a gradient? A small change in the scores does not change *which* slots are in the set $S$ of
# winners, so that choice has no gradient. But it does change the winners' *weights*, and through them the output.
#
# Let $\mathcal{L}$ be the loss, and let $g = \partial \mathcal{L} / \partial y$ be its gradient with respect to the
# layer's output. So $-g$ is the direction in which the loss would like the output to move. For a slot $m$ that was
# read, the gradients of its value and of its score are
#
# $$\frac{\partial \mathcal{L}}{\partial V_m} = w_m \, g, \qquad
# \delta_m = \frac{\partial \mathcal{L}}{\partial s_m} = w_m \; g \cdot (V_m - y).$$
#
# The first formula says that a value learns in proportion to the weight with which it was read.
#
# In the second, $V_m - y$ is the direction in which the output would move if slot $m$ got more weight. If that
# direction lowers the loss, then $\delta_m$ is negative, and gradient descent raises the slot's score. So a slot's
# score rises when its value is more useful than the present output $y$, and falls when it is less useful.
#
# A score is $A_i \cdot q_a + B_j \cdot q_b$, so the chain rule passes $\delta$ on to the sub-keys and the query. Here
# $\delta_{ij}$ belongs to the slot in row $i$ and column $j$:
#
# $$\frac{\partial \mathcal{L}}{\partial A_i} = \sum_{j : (i, j) \in S} \delta_{ij} \, q_a, \qquad
# \frac{\partial \mathcal{L}}{\partial q_a} = \sum_{(i, j) \in S} \delta_{ij} \, A_i,$$
#
# and likewise for $B$ and $q_b$. Two things follow.
#
# - A sub-key is shared by $n$ slots. So when one slot is read, the keys of its whole row and column move.
# - A slot outside $S$ gets no gradient, even if it would have been a better choice. So a slot that is never read never
#   learns a value. That is the subject of lesson 4.
#
# ### Exercise 3.2: the gradient of the scores
#
# Derive $\delta_m$ on paper, and then write it for one token, without autograd. *8 minutes.*
#
# <details><summary>Hint 1: the derivation</summary>
#
# Start from $y = \sum_{m'} w_{m'} V_{m'}$, so that
# $\partial y / \partial s_m = \sum_{m'} V_{m'} \, \partial w_{m'} / \partial s_m$. For a softmax,
# $\partial w_{m'} / \partial s_m$ is $w_m (1 - w_m)$ when $m' = m$, and $-w_{m'} w_m$ otherwise. Put that in, and look
# for the sum that equals $y$. Last, take the dot product with $g$.
#
# </details>
#
# <details><summary>Hint 2: the code</summary>
#
# `weights @ rows` is $y$, and `rows - y` holds $V_m - y$ for all $k$ slots. Multiplying a matrix of shape `(k, d)` by
# `g` gives all $k$ dot products at once.
#
# </details>


# %%
def score_gradient(weights, rows, g):
    """weights (k,), the values read `rows` (k, d), and g (d,) -> the gradient of each score (k,)"""
    # SOLUTION
    y = weights @ rows
    return weights * ((rows - y) @ g)
    # END SOLUTION


check(score_gradient)

# %% [markdown]
# **Question.** What do the keys learn when $k = 1$? And what does $A_i$ learn from a token whose $k$ winners all lie in
# row $i$?
#
# <details><summary>Answer</summary>
#
# Nothing, in both cases. With $k = 1$, the output is the one value that was read, so $V_m - y = 0$. To see this, set
# `k=1` in the first cell of this section.
#
# For the second case, add up $\delta_m$ over all the winners. The weights sum to 1, so the total is
# $g \cdot (y - y) = 0$. If all the winners lie in row $i$, then the gradient of $A_i$ is that total times $q_a$, which
# is zero. That makes sense: raising $a_i$ would raise every winner's score by the same amount, and a softmax ignores
# that. Keys learn only by shifting weight from one winner to another.
#
# </details>
#
# ## The jump in top-k
#
# We said that a small change in the scores leaves the set of winners as it is. There is one exception: the moment when
# the last winner is overtaken by the best slot that was not read. To see what happens then, we take a small random
# memory with $k = 2$, turn its input slowly round a circle, and watch the weights. Look at the left panel first.

# %%
figures.weights_along_a_path(k=2)

# %% [markdown]
# A slot drops out while it still has a weight $w_{\text{last}}$, and the slot that replaces it takes over that weight
# at once. The two slots have equal scores at that moment, but their values $V_{\text{out}}$ and $V_{\text{in}}$ are
# unrelated. So the output jumps, by
#
# $$\Delta y = w_{\text{last}} \, (V_{\text{in}} - V_{\text{out}}),$$
#
# and the gradient gives no warning of the jump. To remove it, we need a slot's weight to reach zero just as the slot
# drops out.
#
# So search for $k + 1$ slots. The extra one is the **runner-up**: the best slot that is not read. Call its score $s_*$.
# Then give each winner a weight in proportion to its **lead** over the runner-up, $e^{s_m} - e^{s_*}$. When a winner is
# about to be overtaken, its lead is zero, as we wanted:
#
# $$w_m = \frac{e^{s_m} - e^{s_*}}{\sum_{m' \in S} \left(e^{s_{m'}} - e^{s_*}\right)}.$$
#
# This is called **continuous top-k**, and the right panel shows it. The plain kind is called **hard top-k**. The output
# no longer jumps. It still has corners, and it changes steeply where all $k + 1$ scores are close together.
#
# The runner-up's value is not read. Its score does get a gradient, because it appears in the formula. With $k = 1$ the
# only weight would always be 1, so the method needs $k \ge 2$.

# %%
exploration(figures.output_along_a_path, predictions.JUMPS, k=IntSlider(2, min=2, max=24))

# %%
figures.jumps_against_k()

# %% [markdown]
# ### Exercise 3.3: weights without a jump
#
# Write the continuous weights. They must be right even when the scores are very large or far apart, such as 200, 100
# and 0. They must also contain no `nan` if all $k + 1$ scores tie. *8 minutes.*
#
# <details><summary>Hint 1</summary>
#
# `exp(200)` is too large for a float32. But you may subtract any one number from all of a token's scores, and the
# weights stay the same. So subtract the best score, `scores[:, :1]`, before you call `exp`. The runner-up is the last
# column, `[:, -1:]`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# If all the scores tie, every lead is 0, and the formula divides 0 by 0. To avoid that, apply `.clamp(min=1e-3)` to the
# sum of the leads before you divide by it. Near a complete tie, the weights then fade to zero instead of summing to 1.
#
# </details>


# %%
def continuous_weights(scores):
    """scores (T, k + 1), best first -> weights (T, k)"""
    # SOLUTION
    exponentials = (scores - scores[:, :1]).exp()
    leads = exponentials[:, :-1] - exponentials[:, -1:]
    return leads / leads.sum(-1, keepdim=True).clamp(min=1e-3)
    # END SOLUTION


check(continuous_weights)

# %% [markdown]
# In the library this is `continuous=True`. Does the jump do any harm? In this stored experiment, both forms learn to
# imitate the same feed-forward block as before, for three values of $k$. The left panel shows how far the output moves
# when two slots change places. The right panel shows the error.

# %%
results.plot("continuous")

# %% [markdown]
# The jump is real. It is 23%<!-- continuous.jump_2 --> of the output's length at $k = 2$, and
# 3%<!-- continuous.jump_32 --> at $k = 32$. The continuous form removes it, and yet its error is *higher* at every $k$.
# So the library uses hard top-k by default. Choose the continuous form only when you need an output without jumps.
#
# ## Sparse updates
#
# A token gives a gradient to at most $H k$ rows of the table. An ordinary optimiser such as Adam does not know that. It
# is handed a gradient as large as the table, nearly all zeros, and it works through every row. That is slow. Does it at
# least leave the unread rows alone?

# %%
exploration(
    figures.drift_of_a_row,
    predictions.DRIFT,
    momentum=FloatSlider(0.9, min=0, max=0.95, step=0.05, continuous_update=False),
)

# %%
figures.rows_that_move()

# %% [markdown]
# Adam steps along a running average of past gradients, which is called *momentum*. So under Adam, a row goes on moving
# long after it was read.
#
# The library's `make_optimizer` gives the table a **row-wise** update instead. It has no momentum, and it changes a row
# only in a step that reads that row. For each row it keeps one number $v_m$, a running average of the squared entries
# of the row's gradient $G_m$. As in Adam, the gradient is divided by the square root of that average. So the size of a
# step does not depend on how large the row's gradients usually are:
#
# $$v_m \leftarrow \beta \, v_m + (1 - \beta) \operatorname{mean}(G_m^2), \qquad
# V_m \leftarrow V_m - \eta \, \frac{G_m}{\sqrt{\hat v_m} + \epsilon}.$$
#
# Here $\beta$ is a little below 1, and sets how slowly the average forgets old gradients. The tiny $\epsilon$ prevents
# a division by zero. The average starts at zero, so it is too small at first, and $\hat v_m$ is $v_m$ scaled up to
# correct for that. The learning rate is $\eta$. A row is seldom read, so by default its rate is ten times that of the
# other parameters.
#
# The next cell gives each optimiser five steps of 8 tokens. It counts the rows that the last step moved, and the
# numbers that the optimiser has to store for the table, which are called its *state*.

# %% tags=["varies"]
optimizers = {"Adam": lambda layer: torch.optim.Adam(layer.parameters()), "row-wise": pkm.make_optimizer}
for name, make in optimizers.items():
    torch.manual_seed(0)
    layer = pkm.ProductKeyMemory(64, sub_keys=128, heads=4, k=8, key_dim=32, query_norm="batch")
    optimizer, table = make(layer), layer.values.weight
    for _ in range(5):
        before = table.detach().clone()
        optimizer.zero_grad()
        layer(torch.randn(8, 64)).square().sum().backward()
        optimizer.step()
    moved, state = (table != before).any(1).sum(), sum(part.numel() for part in optimizer.state[table].values())
    print(f"{name:>8}: the last step made {8 * 4 * 8} reads and moved {moved:>5,} rows; state of {state:>9,} numbers")

# %% [markdown]
# ### Exercise 3.4: a sparse step
#
# Write the simplest row-wise update: one step of plain gradient descent on the table, worked out directly from the
# reads. Change `values` in place, and build no tensor that has a place for every slot. Remember that two tokens may
# read the same slot. *10 minutes.*
#
# <details><summary>Hint 1</summary>
#
# There are $T k$ reads. Each gives the row that it read the gradient $w_m g$: the weight of the read, times the
# gradient at that token's output. Work these out first, as a tensor of the shape `(T * k, d)`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# `values.index_add_(0, rows, changes)` adds `changes[c]` to `values[rows[c]]`, for every `c`, even if a row is named
# twice.
#
# </details>


# %%
def sparse_step(values, slots, weights, g, lr):
    """values (N, d), changed in place; slots and weights (T, k); g (T, d), the gradient at each token's output"""
    # SOLUTION
    gradients = weights[:, :, None] * g[:, None, :]  # (T, k, d)
    values.index_add_(0, slots.flatten(), -lr * gradients.flatten(0, 1))
    # END SOLUTION


check(sparse_step)

# %% [markdown]
# ## Your layer
#
# Now put it all together. The next cell looks in the folder `my-layer` for the three parts that you saved in lessons 1
# and 2, and checks them again. If a part is missing, the cell uses the library's version. On Colab the lessons do not
# share a folder, so paste your three functions into a new cell below this one.

# %%
from pkm_explore.course.own_layer import half_scores, pick_up, product_search, read_values

read_values, half_scores, product_search = pick_up(read_values, half_scores, product_search)

# %% [markdown]
# | Part | Takes | Gives |
# | --- | --- | --- |
# | `half_scores(queries, A, B)` | `(T, d_q)`, and `(n, d_q / 2)` twice | `a, b`, each `(T, n)` |
# | `product_search(a, b, k)` | `(T, n)` twice | `scores, slots`, each `(T, k)` |
# | `read_values(values, slots, scores)` | `(N, d)`, and `(T, k)` twice | the read, `(T, d)` |
#
# ### Exercise 3.5: the whole layer
#
# `__init__` is written for you. Leave it as it is: its parameters have the same names as the library's, so that we can
# load trained weights into your layer. Write `search` and `forward`. Sum the heads, and use hard top-k. The first
# picture of this lesson is your plan. *15 minutes.*
#
# <details><summary>Hint 1: search</summary>
#
# Put `x` through `self.query` and `self.query_norm`, and reshape the result to `(T, H, d_q)`. Then loop over the heads.
# Head `h` has the queries `queries[:, h]`, and the sub-keys `self.keys[h, 0]` and `self.keys[h, 1]`. Gather the results
# with `torch.stack(..., dim=1)`.
#
# </details>
#
# <details><summary>Hint 2: forward</summary>
#
# Call `self.search`, call `read_values` once for each head, and add. The table is `self.values.weight`.
#
# </details>


# %%
class MyMemory(nn.Module):
    """A product-key memory with n² slots, of which each of H heads reads k."""

    def __init__(self, d, n, H, k, d_q):
        super().__init__()
        self.H, self.k = H, k
        self.query = nn.Linear(d, H * d_q)  # all of head 0's query, then all of head 1's, and so on
        self.query_norm = nn.BatchNorm1d(H * d_q)
        self.keys = nn.Parameter(torch.randn(H, 2, n, d_q // 2) / d_q**0.5)  # each head's A and B
        self.values = nn.Embedding(n * n, d)
        nn.init.normal_(self.values.weight, std=d**-0.5)

    def search(self, x):
        """x (T, d) -> scores and slots, each (T, H, k)"""
        # SOLUTION
        queries = self.query_norm(self.query(x)).view(len(x), self.H, -1)
        scores, slots = [], []
        for h in range(self.H):
            a, b = half_scores(queries[:, h], self.keys[h, 0], self.keys[h, 1])
            best_scores, best_slots = product_search(a, b, self.k)
            scores.append(best_scores)
            slots.append(best_slots)
        return torch.stack(scores, dim=1), torch.stack(slots, dim=1)
        # END SOLUTION

    def forward(self, x):
        """x (T, d) -> y (T, d)"""
        # SOLUTION
        scores, slots = self.search(x)
        return sum(read_values(self.values.weight, slots[:, h], scores[:, h]) for h in range(self.H))
        # END SOLUTION


check(MyMemory)

# %% [markdown]
# Three last tests run once your layer passes its check. First, does it learn? We make 500 random vectors, and give each
# a random label from 0 to 15. Your layer is the whole model here: its 16 outputs are the scores of the labels. It must
# learn every vector's label by heart.

# %% tags=["varies"]
if check(MyMemory):
    torch.manual_seed(0)
    facts, labels = torch.randn(500, 16), torch.randint(16, (500,))
    learner = MyMemory(d=16, n=32, H=2, k=4, d_q=16)
    optimizer = torch.optim.Adam(learner.parameters(), lr=0.02)
    for step in range(41):
        logits = learner(facts)
        if step % 10 == 0:
            print(f"step {step:>2}: {(logits.argmax(-1) == labels).float().mean():.0%} right")
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits, labels).backward()
        optimizer.step()

# %% [markdown]
# Second, does it compute the same as the library's layer? We load the trained weights of `tiny`'s memory into it, and
# give both layers the same inputs, taken from a real text. To try a text of your own, of up to 127 tokens, write
# `read_sample(model, "...")`.

# %%
sample = read_sample(model)
print("".join(sample.tokens), "…\n")
if check(MyMemory):
    theirs = model.memory()
    mine = MyMemory(d=64, n=128, H=4, k=8, d_q=64).eval()
    mine.load_state_dict(theirs.state_dict())
    with torch.no_grad():
        agree = mine.search(sample.x)[1] == theirs.search(theirs.queries(sample.x)).slots
        y = theirs(sample.x)
        difference = (mine(sample.x) - y).abs().max()
    print(f"The same slot in {agree.sum():,} of {agree.numel():,} reads")
    print(f"The outputs reach {y.abs().max():.1f}, and differ by at most {difference:.6f}")

# %% [markdown]
# A difference in the last digits is rounding: the two layers add the same numbers in different orders.
#
# Third, we take the library's layer out of a copy of the model, and put yours in. The loss, which measures how badly
# the model predicts the text, should not change. Then we set your table to zero. If the model really uses your layer,
# that should make the loss much worse.

# %%
if check(MyMemory):
    network = copy.deepcopy(model.network)
    network.blocks[2].memory = nn.Sequential(nn.Flatten(0, 1), copy.deepcopy(mine))  # (1, T, d) -> (T, d)
    with torch.no_grad():
        runs = {"the library's layer": model.network(sample.ids)[0], "your layer": network(sample.ids)[0]}
        network.blocks[2].memory[1].values.weight.zero_()
        runs["yours, emptied"] = network(sample.ids)[0]
    for name, logits in runs.items():
        loss = nn.functional.cross_entropy(logits[:-1], sample.ids[0, 1:])
        chance, token = logits[-1].softmax(-1).max(-1)
        print(f"{name:>19}: loss {loss:.4f}, next token {model.tokenizer.decode([int(token)])!r} ({chance:.1%})")

# %% [markdown]
# If the first two lines agree, a language model has just run on your code. The library's layer has more options and is
# faster on large inputs, but it computes what yours does.
#
# ## Recap
#
# - Each head has its own query, sub-keys and softmax. All heads share one table, and their results are summed or
#   concatenated.
# - Gradients reach only the values that were read, and their sub-keys. The gradient of a score is
#   $w_m \, g \cdot (V_m - y)$.
# - With hard top-k, the output jumps when one slot replaces another. Weighting each slot by its lead over the runner-up
#   removes the jump.
# - Ordinary Adam works through every row, and moves rows that the step did not read. A row-wise update does neither.
#
# ## References
#
# - Lample, Sablayrolles, Ranzato, Denoyer and Jégou (2019),
#   [Large Memory Layers with Product Keys](https://arxiv.org/abs/1907.05242). Heads, BatchNorm on the queries, and a
#   higher rate for the values.
# - Kim and Jung (2020), [Large Product Key Memory for Pretrained Language Models](https://arxiv.org/abs/2010.03881). A
#   memory beside the feed-forward block, as in `tiny`, and not in its place.
# - Berges et al. (2024), [Memory Layers at Scale](https://arxiv.org/abs/2412.09764). A gate on the output, and one
#   table for several layers: `gate=True` and `values=` in the library.
#
# Next: [4. Dead slots](04-dead-slots.ipynb), where a memory uses only a corner of itself, and you rescue it.
