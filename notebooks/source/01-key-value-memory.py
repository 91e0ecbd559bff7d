# %% [markdown]
# # 1. A feed-forward block is a key-value memory
#
# Every transformer already holds lookup tables: its feed-forward blocks. In this lesson you find the table inside a
# real block. Then you try to make it far larger, and see what stands in the way.
#
# **Goals.**
#
# - Point to the keys and the values in a real feed-forward block.
# - Say how they differ from the keys and values of attention.
# - Write a memory that reads only the $k$ rows of its table that match best.
# - Count what that costs, and find out why the table cannot simply be made larger.
#
# **Prerequisites.** Dot products, softmax and basic PyTorch. It helps to have seen a transformer.
#
# **Time.** about 50 minutes

# %% [markdown]
# ## How the course works
#
# Run the cells in order, with Shift+Enter. You will meet two kinds of task.
#
# - An **exercise** is a function for you to write, in place of `raise NotImplementedError`. Its cell ends with
#   `check(...)`, which tests your function at once. If the function is wrong, the check names the likely mistake and
#   shows a small case that fails. Click a hint to unfold it. You may skip any exercise, and the rest of the notebook
#   still runs.
# - An **exploration** asks you to predict something. Run the cell and choose an answer, and a figure opens. Move the
#   sliders, and then press *Was I right?* The cell after an exploration gives the answer away, so make your prediction
#   before you scroll on.
#
# Over lessons 1 to 3 you build a product-key memory of your own, one part at a time. At the end, you put it into a
# trained language model in place of the library's. `keep(...)` saves each finished part in a folder called `my-layer`,
# beside this notebook. If you skip a part, lesson 3 uses the library's version of it.
#
# All the lessons use the notation below. There is no need to learn it now, since each symbol is explained where it
# first appears. Slots, heads and layers are numbered from 0, as in Python.
#
# | Symbol | Meaning | Symbol | Meaning |
# | --- | --- | --- | --- |
# | $x$, $y$ | input and output, of width $d$ | $s$ | scores, one for each slot |
# | $q$ | query, of width $d_q$ | $k$, $S$ | the number of slots read, and their set |
# | $N$, $m$ | the number of slots, and one of them | $w$ | weights of the slots read |
# | $K$, $K_m$ | all keys, and slot $m$'s | $T$, $t$ | the number of tokens, and one of them |
# | $V$, $V_m$ | all values, and slot $m$'s | $H$, $h$ | the number of heads, and one of them |
#
# The *width* of a vector is how many numbers it has. In formulas a vector is a column, as in $K q$. In code we handle
# many vectors at once, one in each row of a matrix, so the same product is written `queries @ K.T`. Docstrings give the
# shapes of tensors, such as `(T, d)`.

# %%
from functools import partial

import torch
from ipywidgets import IntSlider

import pkm_explore as pkm
from pkm_explore.course import check, exploration, predictions
from pkm_explore.course.figures import key_value as figures
from pkm_explore.course.own_layer import keep
from pkm_explore.course.sample import read_sample
from pkm_explore.views.canvas import ORANGE
from pkm_explore.views.tokens import token_strip

_ = torch.manual_seed(0)

# %% [markdown]
# ## The table in the block
#
# When you look something up in a Python dictionary, it finds the key that matches and returns that key's value. Here is
# a softer dictionary, made of vectors. Each of its rows is called a **slot**, and has a **key** and a **value**. The
# input $x$ is compared with every key by a dot product, so a key can match a little or a lot. The result is a blend of
# the values, in which a better match counts for more.

# %%
x = torch.tensor([2.0, 0, 1])
K = torch.tensor([[1.0, 0, 1], [-1, 2, 0], [0, 1, 1], [0, 1, -1], [1, -1, 0]])
V = torch.tensor([[1.0, 0, -1], [2, 2, 0], [0, 3, 1], [-2, 0, 1], [0, -1, 2]])
figures.table_lookup(x, K, V, weights=torch.relu(K @ x), rule="ReLU")

# %% [markdown]
# Follow slot 0 across the picture. The dot product of its key with $x$ is its **score**:
# $1 \cdot 2 + 0 \cdot 0 + 1 \cdot 1 = 3$. The ReLU turns a score into a **weight**, by keeping it if it is positive and
# giving 0 if not. So three times slot 0's value goes into the output. Slots 1 and 3 score below zero, and add nothing.
# For slot $m$, with the key $K_m$ and the value $V_m$,
#
# $$s_m = K_m \cdot x, \qquad w_m = f(s_m), \qquad y = \sum_m w_m V_m,$$
#
# where $f$ is the ReLU. Now stack the keys as the rows of a matrix $K$, and the values as the rows of $V$. That gives
# the formula on the left. On the right is a transformer's feed-forward block, which is two linear layers with $f$
# between them:
#
# $$y = V^\top f(K x), \qquad \operatorname{FF}(x) = W_2 \, f(W_1 x).$$
#
# They are the same function, with $W_1 = K$ and $W_2 = V^\top$. **Each hidden unit, or neuron, of the block is a
# slot.** The weights that lead into the unit are its key: the pattern that it looks for. The weights that lead out of
# it are its value: what it adds to the output when it finds that pattern. A real block also has a bias in each layer.
# The first sets how well a key must match before its slot responds. The second is added to every output.
#
# Let us open a real block. `tiny` is a small language model that comes with this course, trained on Wikipedia. Its
# blocks use GELU for $f$. That is a smoothed ReLU, which dips slightly below zero for negative scores.

# %%
model = pkm.load("tiny", device="cpu")
network = model.network.requires_grad_(False)
block = network.blocks[2].feed_forward
block

# %% [markdown]
# ### Exercise 1.1: find the table
#
# Return the keys and the values of such a block, with one row for each slot. Leave the biases out. Run the cell once
# before you change it, to see what a check does. *4 minutes.*
#
# <details><summary>Hint</summary>
#
# The two linear layers are `block[0]` and `block[2]`. Look at the shape of each one's `.weight`. Which axis has the
# length $N$, the number of hidden units? In your result, that axis must come first.
#
# </details>


# %%
def keys_and_values(block):
    """Sequential(Linear(d, N), GELU(), Linear(N, d)) -> keys (N, d) and values (N, d)"""
    # SOLUTION
    return block[0].weight, block[2].weight.T
    # END SOLUTION


check(keys_and_values)

# %% [markdown]
# Does a slot really look for a pattern that we can recognise? Give the model a text, which it cuts into **tokens**:
# words, and pieces of words. The darker a token is below, the better it matches the key of slot 176.

# %%
sample = read_sample(model)  # a short text, and the block's input x for each of its tokens
weights = block[1](block[0](sample.x))  # (T, N)
slot = 176
on_slot = weights[:, slot].clamp(min=0).tolist()
token_strip(sample.tokens, on_slot, f"weight on slot {slot}", most=5, colour=ORANGE, name=None)

# %% [markdown]
# The slot **fires**, which means that it gets a large weight, mostly on digits. So much for its key. What does its
# value do?
#
# The model represents each token by a vector, called its **state**. Every layer adds something to the state, and a
# slot's value is one such addition. At the end, a matrix called the **unembedding** turns the state into a score for
# each token that might come next. So we can put the value through that matrix, and see which next tokens it favours
# most.

# %%
values = block[2](torch.eye(256)) - block[2].bias  # what the block adds when one unit is 1 and the others are 0
raised = network.unembedding(values[slot] * network.final_norm.weight)
[model.tokenizer.decode([token]) for token in raised.topk(8).indices.tolist()]

# %% [markdown]
# So this slot holds a rule: *after digits, expect more digits, or a per cent sign*. Geva et al. (2021) found many such
# pairs in a larger model. But we chose this slot because it is easy to read. Change `slot` and run both cells again:
# many are much harder to name.
#
# ## Learned keys, not computed ones
#
# Attention, the part of a transformer that lets a token look at other tokens, has keys and values too. It also returns
# a weighted sum of its values. The difference is where the keys and values come from. The picture shows both kinds of
# key in layer 0 of `tiny`, for two different texts. Which kind changes with the text?

# %%
first, texts = network.blocks[0], []
for text in ("The river is wide", "In 1850 the town had a school"):
    short = read_sample(model, text)
    states = first.attention_norm(network.embedding(short.ids[0, 1:]))
    texts.append((short.tokens, first.attention.key(states)))  # computed from the text
figures.two_kinds_of_keys(texts, first.feed_forward[0].weight)  # a parameter

# %% [markdown]
# | | Attention | A memory |
# | --- | --- | --- |
# | A key and a value | are computed from a token: $W_K x_t$, $W_V x_t$ | are parameters: $K_m$, $V_m$ |
# | There is one pair for each | token of the text | slot |
# | With a new text, they | are all new | stay as they are |
# | Training changes | the matrices that compute them | the keys and values themselves |
# | They can tell you | what this text has said | what the training data taught |
#
# So the word "memory" can mislead. When the model reads a text, nothing is written into this kind of memory. Its keys
# and values change only in training, by gradient descent.
#
# Let us watch a memory learn. This one is so small that we can draw it. Its inputs are points on a circle, and its 12
# keys are points in the same plane. Each value is a single number, and the weights are a softmax of the scores. For
# each input, the memory must learn to give a target number. The target goes up and down in waves along the upper half
# of the circle, and is zero along the lower half.


# %%
def circle(points):
    angles = torch.arange(points) * 2 * torch.pi / points
    return angles, torch.stack([angles.cos(), angles.sin()], dim=-1)


angles, queries = circle(240)
target = torch.sin(6 * angles) * (angles < torch.pi)

small_K = (10 * circle(12)[1]).requires_grad_()  # spread evenly
small_V = torch.zeros(12, requires_grad=True)
optimizer, history = torch.optim.Adam([small_K, small_V], lr=0.1), []
for _ in range(301):
    y = (queries @ small_K.T).softmax(-1) @ small_V
    history.append(figures.Moment(small_K.detach().clone(), y.detach()))
    optimizer.zero_grad()
    (y - target).square().mean().backward()
    optimizer.step()

# %%
exploration(
    partial(figures.learning_memory, queries, target, history),
    predictions.WHERE_KEYS_GO,
    step=IntSlider(0, min=0, max=300, step=5),
)

# %%
figures.keys_over_training(queries, target, history)

# %% [markdown]
# In this figure, training runs from the bottom to the top. The orange lines mark the places on the circle where the
# best-matching slot changes. At first they cut the circle into 12 equal stretches. Soon the stretches become narrow
# where the target has waves, and wide where it is flat.
#
# **Question.** You tell a trained model "my cat is called Miso", and two lines later it uses the name. Which kind of
# key and value held it?
#
# <details><summary>Answer</summary>
#
# Attention's. They were computed from your sentence, and they go when the text goes. No parameter has changed.
#
# </details>
#
# ## Read only the best
#
# More slots could hold more rules. But a block reads every slot for every token, so twice the slots means twice the
# work. Does it need to read them all?
#
# Go back to the real block. For each token, keep only the $k$ slots with the largest weights, and drop the rest. The
# output then changes by some vector. We call the length of that vector, divided by the length of the full output, the
# *error*.

# %%
exploration(
    partial(figures.heaviest_slots, sample.tokens, weights, values),
    predictions.SLOTS_NEEDED,
    k=IntSlider(4, min=1, max=256),
    token=IntSlider(1, min=0, max=len(sample.tokens) - 1),
)

# %%
figures.error_against_k(weights, values)

# %% [markdown]
# A few slots do most of the work, although nothing in training asked for that. The last tenth or so of the error
# shrinks only slowly. That is because GELU gives a small negative weight to each slot that does not match, and there
# are many such slots.
#
# A **memory layer** reads only its best $k$ slots, and is trained that way from the start. We say that it is
# **sparse**. Here is the table from the start of the lesson again, read with $k = 2$.

# %%
best = (K @ x).topk(2)
w = torch.zeros(5).index_put([best.indices], best.values.softmax(-1))
figures.table_lookup(x, K, V, weights=w, rule="best 2, softmax", name="query q")

# %% [markdown]
# A memory layer differs from the block in three ways.
#
# 1. The keys are compared with a **query** $q$, and not with the input itself. A learned matrix $W_Q$ makes the query
#    from the input, so the query's width $d_q$ may be less than the input's width $d$.
# 2. Only the best $k$ slots are read. We call their set $S$.
# 3. The weights are a softmax of those $k$ scores, so they sum to 1.
#
# $$q = W_Q x, \qquad s = K q, \qquad S = \text{the } k \text{ slots with the highest } s_m,$$
#
# $$w_m = \frac{e^{s_m}}{\sum_{m' \in S} e^{s_{m'}}}, \qquad y = \sum_{m \in S} w_m V_m.$$
#
# The first line is the **search**, and the second is the **read**. Together they make one **lookup**. Here every slot
# has a whole key of its own. We call these **flat keys**, to tell them from the product keys of lesson 2.
#
# ### Exercise 1.2: the search
#
# Score every key against each of $T$ queries, and return each query's best $k$. *4 minutes.*
#
# <details><summary>Hint</summary>
#
# One matrix product gives all the scores, with the shape `(T, N)`. `tensor.topk(k)` works along the last axis, and
# returns the largest entries and their places.
#
# </details>


# %%
def flat_search(queries, keys, k):
    """queries (T, d_q), keys (N, d_q) -> scores (T, k), best first, and their slots (T, k)"""
    # SOLUTION
    scores, slots = (queries @ keys.T).topk(k)
    return scores, slots
    # END SOLUTION


check(flat_search)

# %% [markdown]
# ### Exercise 1.3: the read
#
# Turn the scores into weights with a softmax, and add up the values of the slots that were found, each times its
# weight. Fetch only those rows of the table, and build no tensor that has a place for every slot. This is the first
# part of your own layer. *8 minutes.*
#
# <details><summary>Hint 1</summary>
#
# A tensor of slot numbers can be an index: `values[slots]` has the shape `(T, k, d)`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# The weights have the shape `(T, k)`. `weights[:, :, None]` has `(T, k, 1)`, and can multiply the rows. Which axis must
# the sum then remove?
#
# </details>


# %%
def read_values(values, slots, scores):
    """values (N, d), slots (T, k), scores (T, k) -> the outputs y (T, d)"""
    # SOLUTION
    weights = scores.softmax(-1)
    return (weights[:, :, None] * values[slots]).sum(1)
    # END SOLUTION


check(read_values)

# %%
keep(read_values)  # saves it for lesson 3, once it passes

# %% [markdown]
# ## What flat keys cost
#
# A token now reads $k$ values, however large the table is. Can we have a million slots, then? Predict, and then count.

# %%
exploration(
    figures.cost_of_a_read, predictions.WORK_SAVED, power=IntSlider(6, min=5, max=20, description="N is 2 to the power")
)

# %%
figures.cost_against_size()

# %% [markdown]
# ### Exercise 1.4: count the work
#
# A *multiply-add* is one multiplication, whose result is added to a running sum. A dot product of two vectors of width
# 3 takes 3 of them. Count the multiply-adds of one lookup with flat keys, for the search and the read together. Leave
# out making the query, choosing the best $k$, and the softmax. *3 minutes.*
#
# <details><summary>Hint</summary>
#
# How many keys are scored, and how wide is each? How many values are read, and how wide is each?
#
# </details>


# %%
def lookup_cost(N, k, d_q, d):
    """N slots, of which k are read; keys of width d_q and values of width d -> a whole number"""
    # SOLUTION
    return N * d_q + k * d
    # END SOLUTION


check(lookup_cost)

# %% [markdown]
# `tiny` has a memory layer as well as its feed-forward blocks. That layer makes several lookups for each token, each
# with its own query, and calls each one a **head**. Once your count passes, this cell says what the layer would cost if
# it had flat keys.

# %%
if check(lookup_cost):
    config = model.config()
    flat = config.heads * lookup_cost(config.slots, config.k, config.key_dim, config.dim)
    reading = config.heads * lookup_cost(0, config.k, config.key_dim, config.dim)
    whole_block = lookup_cost(256, 256, config.dim, config.dim)
    print(f"{config.slots:,} slots with flat keys: {flat:,} multiply-adds, of which {reading:,} read values")
    print(f"That is as much as {flat / whole_block:.0f} of its feed-forward blocks")

# %% [markdown]
# Nearly all the work goes on scoring slots that are then not read. One remedy would be to sort the keys into groups in
# advance, and to score only the most promising groups. But such a search would sometimes miss the best slots. And the
# groups would soon be out of date, because training moves the keys at every step. The next lesson builds the keys in a
# special way instead, so that the search is both quick and exact.
#
# ## Recap
#
# - A feed-forward block is a key-value memory with a slot for each hidden unit: $y = V^\top f(K x)$.
# - Its keys and values are learned parameters. Attention's are computed from the text.
# - A memory layer searches for the best $k$ slots, and reads them with softmax weights.
# - With flat keys a lookup costs $N d_q + k d$. The read is cheap, and the search is the obstacle.
#
# ## References
#
# - Geva, Schuster, Berant and Levy (2021),
#   [Transformer Feed-Forward Layers Are Key-Value Memories](https://arxiv.org/abs/2012.14913).
# - Lample, Sablayrolles, Ranzato, Denoyer and Jégou (2019),
#   [Large Memory Layers with Product Keys](https://arxiv.org/abs/1907.05242).
#
# Next: [2. Product search](02-product-search.ipynb), which finds the best of a million slots with two thousand dot
# products.
