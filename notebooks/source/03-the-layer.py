# %% [markdown]
# # 3. The layer
#
# A search is not yet a layer: it has to learn, and "take the best $k$" has no slope to learn from. Here you see why it
# learns all the same, and then you finish a layer of your own and run a trained language model on it.
#
# **Goals.**
#
# - Combine several heads, by sum or by concatenation.
# - Say which parameters get a gradient from a token, and derive it.
# - Find the jump in top-$k$, and remove it.
# - Update only the rows that were read.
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
from pkm_explore.course import Prediction, check, exploration
from pkm_explore.course.figures import layer as figures
from pkm_explore.course.sample import read_sample
from pkm_explore.views.grids import read_grid

_ = torch.manual_seed(0)

# %% [markdown]
# ## Heads
#
# Here is the whole layer, with the sizes that it has in the model `tiny`. You have met three of its four stages.

# %%
model = pkm.load("tiny", device="cpu")
figures.layer_diagram(model.config())

# %% [markdown]
# Lesson 2 showed that the winners of one search crowd into a few rows and columns. So the layer searches $H$ times.
# Each **head** has its own query and its own sub-keys, and takes its own softmax. All heads read **one table** of
# values:
#
# $$q^h = \operatorname{norm}(W_Q^h x), \qquad s^h_{ij} = A^h_i \cdot q^h_a + B^h_j \cdot q^h_b, \qquad
# y^h = \sum_{m \in S^h} w^h_m V_m.$$
#
# The norm is BatchNorm, which gives each coordinate mean 0 and variance 1 over a batch. It spreads the queries over the
# sub-keys, and [lesson 4](04-dead-slots.ipynb) shows what happens without it. Here are the slots that one real token
# reads. Each head has a mark of its own, and a larger mark is a larger weight.

# %%
trace = model.trace("The capital of the United")
print("Each head's weights sum to", trace.weights[-1].sum(-1).round(decimals=3).tolist())
read_grid(trace.slots[-1], trace.weights[-1], model.config().sub_keys, side=360)

# %% [markdown]
# Each head keeps to its own few rows and columns. Since sub-keys belong to a head, "row 5" means something only once
# you have said whose row 5.
#
# The $H$ reads must now become one output. There are two ways.

# %%
figures.two_combinations(torch.tensor([[1.0, 0, 2], [3, -1, 0], [0, 4, 1]]))

# %% [markdown]
# $$y = \sum_h y^h \qquad \text{or} \qquad y = (y^1, \dots, y^H).$$
#
# | For an output of width $d$ | Summed, as in the paper | Concatenated, as in attention |
# | --- | --- | --- |
# | Width of a value | $d$ | $d / H$ |
# | Numbers in the table | $N d$ | $N d / H$ |
# | Multiply-adds to read | $H k d$ | $k d$ |
# | A head writes to | the whole output | its own part of it |
# | A slot adds | the same vector, whoever reads it | to another part for each head |
#
# The right of the picture shows that concatenation is a sum too, of reads that are padded with zeros. It is cheaper,
# and it keeps the heads apart. It also stores less in each slot.
#
# ### Exercise 3.1: combine the heads
#
# Write both ways. *3 minutes.*
#
# <details><summary>Hint</summary>
#
# One way removes the axis of the heads. The other merges it with the last axis.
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
# Which is better? In this stored experiment a memory learns to imitate a feed-forward block of distilgpt2, so less
# variance unexplained is better. Every variant reads 32 slots for a token. On the left, concatenated heads are tried
# with equal slots, and with four times the slots, which gives the table its size back. On the right, the 32
# reads are shared between more or fewer summed heads. The error bars show the spread over seeds.

# %%
results.plot("heads")

# %% [markdown]
# Summing wins here. It leaves 48% of the variance unexplained, against 58% for concatenation, and 55% with a table of
# equal size. Heads help, up to a point: one head that reads 32 slots leaves 50%, and eight do no better than four.
#
# ## Where gradients flow
#
# Send one token through a small layer with one head, and call `backward`. Which parameters hear of it?

# %%
small = pkm.ProductKeyMemory(16, sub_keys=8, heads=1, k=4, key_dim=8, query_norm="none")
small(torch.randn(16)).square().sum().backward()
figures.gradient_map(small)

# %% [markdown]
# Only the $k$ values that were read get a gradient, with the sub-keys of their rows and columns. So does $W_Q$, which
# is not drawn.
#
# The choice of the set $S$ has no gradient, since a small change in the scores leaves it as it is. But the *weights*
# within $S$ have one. Write
# $g = \partial \mathcal{L} / \partial y$ for the gradient of the loss that arrives at the output. Then, for $m \in S$,
#
# $$\frac{\partial \mathcal{L}}{\partial V_m} = w_m \, g, \qquad
# \delta_m = \frac{\partial \mathcal{L}}{\partial s_m} = w_m \; g \cdot (V_m - y).$$
#
# A value moves in proportion to its weight. Descent goes against $\delta_m$, so a score rises if its slot's value would
# serve better than the present blend $y$, and falls if it would serve worse. From the scores, the gradient goes on to
# the sub-keys and the query:
#
# $$\frac{\partial \mathcal{L}}{\partial A_i} = \sum_{j : (i, j) \in S} \delta_{ij} \, q_a, \qquad
# \frac{\partial \mathcal{L}}{\partial q_a} = \sum_{(i, j) \in S} \delta_{ij} \, A_i,$$
#
# and likewise for $B$ and $q_b$. Two things follow.
#
# - A sub-key serves $n$ slots, so training one slot's key moves those of its whole row and column.
# - Nothing tells the layer that a slot outside $S$ would have been better. A slot that is never read never learns a
#   value. That is the subject of lesson 4.
#
# ### Exercise 3.2: the gradient of the scores
#
# Derive $\delta_m$ on paper, and then write it for one token, without autograd. *8 minutes.*
#
# <details><summary>Hint 1: the derivation</summary>
#
# For a softmax, $\partial w_{m'} / \partial s_m = w_{m'} ([m = m'] - w_m)$, where the bracket is 1 if they are equal
# and 0 if not. Put that into $\partial y / \partial s_m = \sum_{m'} V_{m'} \, \partial w_{m'} / \partial s_m$, and look
# for $y$ in what you get.
#
# </details>
#
# <details><summary>Hint 2: the code</summary>
#
# `weights @ rows` is $y$. A matrix `(k, d)` times `g` gives all $k$ dot products at once.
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
# Nothing, in both cases. With $k = 1$ the output is the value, so $V_m - y = 0$. In general
# $\sum_m \delta_m = g \cdot (y - y) = 0$, and a row that holds every winner gets just that sum. Keys learn only from a
# contest between winners. To see it, set `k=1` in the first cell of this section.
#
# </details>
#
# ## The jump in top-k
#
# We said that a small change leaves $S$ as it is. That fails where the $k$-th slot and the next one change places. Turn
# the input of a small random memory slowly, and watch the weights. Look at the left panel first.

# %%
figures.weights_along_a_path(k=2)

# %% [markdown]
# A slot drops out while it still has weight, and the newcomer takes that weight over at once. Their scores are equal at
# that point, but their values have nothing to do with each other. So the output jumps, by
#
# $$\Delta y = w_{\text{last}} \, (V_{\text{in}} - V_{\text{out}}),$$
#
# and the gradient knows nothing of it. To close the gap, a slot's weight must be zero at the moment that it leaves. So
# find $k + 1$ slots, call the runner-up's score $s_*$, and weigh each winner by its lead:
#
# $$w_m = \frac{e^{s_m} - e^{s_*}}{\sum_{m' \in S} \left(e^{s_{m'}} - e^{s_*}\right)}.$$
#
# That is **continuous top-k**, in the right panel; the plain kind is **hard top-k**. The output has no gaps now, though
# it still has corners, and is steep where all $k + 1$ scores are close. The runner-up's value is not read, but its
# score gets a gradient. With $k = 1$ the one weight would always be 1, so the method needs $k \ge 2$.

# %%
exploration(
    figures.output_along_a_path,
    Prediction(
        "The input turns once round a circle. As k grows from 2 to 24, what happens to the jumps of hard top-k?",
        ["They get fewer and smaller", "They get more frequent, but smaller", "They get more frequent and larger"],
        "They get more frequent, but smaller",
        "Further down the ranking the scores lie closer together, so slots change places more often. But a jump is in "
        "proportion to the last weight, which is at most 1/k.",
    ),
    k=IntSlider(2, min=2, max=24),
)

# %%
figures.jumps_against_k()

# %% [markdown]
# ### Exercise 3.3: weights without a jump
#
# Write the continuous weights. They must survive very large scores, and give no `nan` if all $k + 1$ scores tie.
# *8 minutes.*
#
# <details><summary>Hint 1</summary>
#
# `scores[:, -1:]` is the runner-up's score, in a shape that broadcasts. Subtracting one number from all of a token's
# scores leaves the weights as they are, so subtract the best, as a softmax does.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# If all tie, every lead is 0. No weights that sum to 1 could be continuous there, so let them fade to zero: divide by
# the sum of the leads, after `.clamp(min=1e-3)`.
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
# In the library this is `continuous=True`. Does the jump do harm? This stored experiment trains both forms on the same
# imitation task, for three values of $k$. It measures their error, and how far the output moves where two slots change
# places.

# %%
results.plot("continuous")

# %% [markdown]
# The jump is real: 23% of the output at $k = 2$, and 3% at $k = 32$. The continuous form removes it, and yet its error
# is *higher* at every $k$. So the library keeps hard top-k, and offers the other for when you need a continuous
# function.
#
# ## Sparse updates
#
# A token gives a gradient to at most $H k$ rows of the table. An ordinary optimiser does not know that. It is handed a
# gradient as large as the table, nearly all zeros, and it visits every row. That is slow. Is it at least harmless?

# %%
exploration(
    figures.drift_of_a_row,
    Prediction(
        "A row is read at step 1, and never again. Adam has its usual momentum of 0.9. Where is the row at step 40?",
        ["Where step 1 left it", "About 10% further on", "Several times as far on", "Back where it began"],
        "Several times as far on",
        "Adam steps along a moving mean of past gradients, which takes many steps to fade. Take the momentum down to "
        "0, and the drift stops.",
    ),
    momentum=FloatSlider(0.9, min=0, max=0.95, step=0.05, continuous_update=False),
)

# %%
figures.rows_that_move()

# %% [markdown]
# Under Adam, a row goes on moving long after it was read. The library's `make_optimizer` gives the table a **row-wise**
# update instead. A row has no momentum. With $G_m$ for its gradient, it keeps one number $v_m$, a moving mean of the
# squares, and both the mean and the row change only in a step that reads it:
#
# $$v_m \leftarrow \beta \, v_m + (1 - \beta) \operatorname{mean}(G_m^2), \qquad
# V_m \leftarrow V_m - \eta \, \frac{G_m}{\sqrt{\hat v_m} + \epsilon}.$$
#
# Here $\beta$ sets how slowly the mean forgets, $\epsilon$ is tiny, and $\hat v_m$ is $v_m$ corrected for its start at
# zero, as in Adam. Since a row is seldom read, its rate $\eta$ is by default ten times that of the other parameters.
# Give both optimisers five steps of 8 tokens, and count.

# %%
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
# Write the heart of it: one step of plain gradient descent on the table, straight from the reads. Change `values` in
# place, and build nothing as large as the table. Mind that two tokens may read the same slot. *10 minutes.*
#
# <details><summary>Hint 1</summary>
#
# Each of the $T k$ reads gives its row the gradient $w_m g$. Make those first, with the shape `(T * k, d)`.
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
# Now put it together. The next cell looks in `my-layer` for the three parts that you saved in lessons 1 and 2, and runs
# them through their checks again. For any that is missing, it keeps the library's. If your lessons do not share a
# folder, as on Colab, paste your functions into a cell below it.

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
# The parameters are given, with the library's names, so that its weights will fit. Write `search` and `forward`, with
# summed heads and the plain softmax. The first picture of this lesson is your plan. *15 minutes.*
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
# Three last tests run once your layer passes. First, does it learn? Here it is a whole model by itself, and must
# remember a random label, one of 16, for each of 500 random vectors.

# %%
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
# Second, is it the same layer as the library's? Load the trained weights of `tiny` into it, and give both layers the
# states of a real text. Put any text of up to 127 tokens in `read_sample(model, "...")`.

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
# Third, take the library's layer out of a copy of the model, and put yours in. To be sure that the model depends on it,
# empty your table afterwards.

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
# If the first two lines agree, a language model has just run on your code. The library's layer adds options, a mask for
# padding and faster kernels, but it computes what yours does.
#
# ## Recap
#
# - Each head has its own query, sub-keys and softmax. All heads share one table, and their reads are summed or
#   concatenated.
# - Gradients reach only the values that were read and their sub-keys. A score learns by $w_m \, g \cdot (V_m - y)$.
# - Hard top-$k$ jumps where two slots change places. Weighing each slot by its lead over the runner-up removes the
#   jump.
# - Dense Adam visits every row, and moves rows that the step did not read. A row-wise update does neither.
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
