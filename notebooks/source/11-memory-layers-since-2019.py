# %% [markdown]
# # 11. Memory layers since 2019
#
# The layer that you built was published in 2019. Since 2024, several groups have put its descendants into large
# language models. Their papers use different words and symbols, but each changes only a few stages of the lookup
# that you know. In this lesson you see five of them in one notation, build two, and compare those with your own layer.
#
# **Goals.**
#
# - Say which stage of the lookup each of five later designs changes, and why.
# - Turn your own layer into PEER, in which every slot is a neuron.
# - Build a memory that finds its slots by hashing the last few tokens, with no search at all.
# - Compare the three layers on two small tasks, and explain why they have different winners.
#
# **Prerequisites.** The layer of [lesson 3](03-the-layer.ipynb), but none of its answers. You do not need lessons 4
# to 10.
#
# **Time.** about 80 minutes

# %%
import torch
import torch.nn.functional as F
from ipywidgets import IntSlider
from torch import nn

import pkm_explore as pkm
from pkm_explore.course import check, exploration, predictions
from pkm_explore.course.figures import later_layers as figures
from pkm_explore.course.own_layer import half_scores, pick_up, product_search, read_values

# %% [markdown]
# ## One lookup, five changes
#
# Here is the 2019 layer again, in four stages. Its input $x$ is a token's *state*: the vector that stands for the token
# inside the model. To keep the formulas short, we write them for one head.
#
# 1. **Ask.** Make a query $q$ from the state $x$.
# 2. **Choose slots.** Each row $i$ gets a score $a_i$, and each column $j$ gets a score $b_j$. The slot in that row and
#    column scores $a_i + b_j$. The best $k$ slots form the set $S$, and a softmax of their scores gives each slot $m$
#    its weight $w_m$.
# 3. **Read a slot.** Slot $m$ returns its value $V_m$.
# 4. **Output.** Add up what was read: $y = \sum_{m \in S} w_m V_m$.
#
# The top row of the picture shows these stages, and its last box says when the table of values changes. In each later
# row, orange marks the main changes of one design. You need not understand them yet. Come back to this picture after
# each section.

# %%
figures.family()

# %% [markdown]
# We will change your layer, so here is the finished one from lesson 3. It is built from the three functions that
# you saved in lessons 1 and 2. If one is missing, the library's is used.

# %%
read_values, half_scores, product_search = pick_up(read_values, half_scores, product_search)


class MyMemory(nn.Module):
    """A product-key memory with n² slots, of which each of H heads reads k."""

    def __init__(self, d, n, H, k, d_q):
        super().__init__()
        self.H, self.k = H, k
        self.query = nn.Linear(d, H * d_q)
        self.query_norm = nn.BatchNorm1d(H * d_q)
        self.keys = nn.Parameter(torch.randn(H, 2, n, d_q // 2) / d_q**0.5)
        self.values = nn.Embedding(n * n, d)
        nn.init.normal_(self.values.weight, std=d**-0.5)

    def search(self, x):
        """x (T, d) -> scores and slots, each (T, H, k)"""
        queries = self.query_norm(self.query(x)).view(len(x), self.H, -1)
        scores, slots = [], []
        for h in range(self.H):
            a, b = half_scores(queries[:, h], self.keys[h, 0], self.keys[h, 1])
            best_scores, best_slots = product_search(a, b, self.k)
            scores.append(best_scores)
            slots.append(best_slots)
        return torch.stack(scores, dim=1), torch.stack(slots, dim=1)

    def forward(self, x):
        """x (T, d) -> y (T, d)"""
        scores, slots = self.search(x)
        return sum(read_values(self.values.weight, slots[:, h], scores[:, h]) for h in range(self.H))


# %% [markdown]
# ## Memory Layers at Scale: add a gate
#
# Berges et al. (2024) kept the search as it was, and made the memory very large, with up to 128 billion weights. They
# report that it helps most on questions about facts. They made three changes.
#
# - **Several layers share one table.** Each layer has its own query, but they all read the same values. So a model can
#   consult the memory three times, and store it only once.
# - **Queries and keys are normalised**, or scaled to a standard length. That keeps the training of a large memory
#   stable.
# - **The output passes through a gate.** A softmax always hands out a total weight of 1, so the 2019 layer reads
#   something even when no slot is of any use. A **gate** is a factor, worked out from the state, that can turn the
#   result down.
#
# Call the weighted sum the **read**, $r = \sum_{m \in S} w_m V_m$. In 2019 the output was simply $y = r$. Now it is
#
# $$y = W_2 \big( r \odot \operatorname{SiLU}(W_1 x) \big).$$
#
# Here $W_1$ and $W_2$ are learned matrices, and $\odot$ multiplies entry by entry. SiLU is a smooth version of ReLU. It
# is close to 0 for an input far below zero, and close to the input itself for one far above. So the state can shut off
# each entry of the read separately.
#
# ### Exercise 11.1: the gate
#
# Write that formula for a batch of tokens. *5 minutes.*
#
# <details><summary>Hint</summary>
#
# The formula treats $x$ as a column, but in the code each token is a row. So $W_1 x$ becomes `x @ W1.T`. SiLU is
# `F.silu`.
#
# </details>


# %%
def gated_output(x, read, W1, W2):
    """x and read (T, d); W1 and W2 (d, d) -> y (T, d)"""
    # SOLUTION
    gate = F.silu(x @ W1.T)
    return (read * gate) @ W2.T
    # END SOLUTION


check(gated_output)

# %% [markdown]
# ## PEER: every slot is a neuron
#
# In the 2019 layer, a slot returns the same vector to every token that reads it. PEER (He, 2024) lets the slot look at
# the token first. Each slot gets a second vector $P_m$, which we call its **pattern**. The slot compares the state with
# its pattern, and scales its value by the result:
#
# $$y = \sum_{m \in S} w_m \; \operatorname{GELU}(P_m \cdot x) \; V_m.$$
#
# GELU is another smooth version of ReLU. You met the term $\operatorname{GELU}(P_m \cdot x) \, V_m$ in lesson 1: it is
# what one neuron of a feed-forward block adds to the output. So PEER is a very wide feed-forward block, with about a
# million neurons in the paper, and product keys choose which few neurons to run. The paper calls each neuron an
# *expert*, and the name stands for "parameter efficient expert retrieval".
#
# The picture shows the difference in a small random layer that reads only one slot. Its input is a point in the plane,
# which we move once round a circle, and its output is one number. On the left, the output stays flat until another slot
# wins. On the right, the same slots are read, but the output can change while the slot stays the same. Where it lies
# near 0, the input does not match the slot's pattern, and GELU has shut the slot off.

# %%
figures.values_and_neurons()

# %% [markdown]
# ### Exercise 11.2: turn your layer into PEER
#
# `MyPeer` inherits `search` from your layer, and its `__init__` adds the table of patterns. Write `forward`. As before,
# each head takes its own softmax, and the heads are summed. Run only the neurons that were chosen. *15 minutes.*
#
# <details><summary>Hint 1: the shapes</summary>
#
# `self.search(x)` gives scores and slots of the shape `(T, H, k)`. Then `self.patterns(slots)` and `self.values(slots)`
# fetch the chosen rows, and have the shape `(T, H, k, d)`.
#
# </details>
#
# <details><summary>Hint 2: the dot products</summary>
#
# `x[:, None, None]` has the shape `(T, 1, 1, d)`. Multiply the patterns by it and sum over the last axis, and you have
# every $P_m \cdot x$. Put those through `F.gelu`, and multiply by the softmax of the scores. That gives one factor for
# each value.
#
# </details>


# %%
class MyPeer(MyMemory):
    """Product keys choose among n² neurons."""

    def __init__(self, d, n, H, k, d_q):
        super().__init__(d, n, H, k, d_q)
        self.patterns = nn.Embedding(n * n, d)
        nn.init.normal_(self.patterns.weight, std=d**-0.5)

    def forward(self, x):
        """x (T, d) -> y (T, d)"""
        # SOLUTION
        scores, slots = self.search(x)
        activations = F.gelu((self.patterns(slots) * x[:, None, None]).sum(-1))  # (T, H, k)
        factors = scores.softmax(-1) * activations
        return (factors[..., None] * self.values(slots)).sum((1, 2))
        # END SOLUTION


check(MyPeer)

# %% [markdown]
# **Question.** Lesson 3 showed that with $k = 1$ a memory's keys get no gradient. In PEER with $k = 1$, which of the
# keys, the patterns and the values still learn?
#
# <details><summary>Answer</summary>
#
# The patterns and the values. The output is $\operatorname{GELU}(P_m \cdot x) \, V_m$, which depends on both. The keys
# appear only in the softmax, and the softmax of a single score is always 1. So the keys still get no gradient.
#
# </details>
#
# ## UltraMem: multiply the scores
#
# Lesson 2 showed the price of adding a row's score to a column's. The winners crowd into a few rows and columns, and
# the best two slots always share a row or a column.
#
# UltraMem (Huang et al., 2024) loosens that. It gives each row *several* scores, so that $a_i$ becomes a short vector,
# and does the same for each column. A small learned matrix $C$ says how much each product of a row's score and a
# column's score counts:
#
# $$s_{ij} = a_i^\top C \, b_j.$$
#
# The paper calls this a *Tucker decomposition* of the grid of scores. In the example below, each row and column has two
# scores, and $C$ is the identity. So a slot's score is just the dot product of its row's scores with its column's.

# %%
figures.two_grids()

# %% [markdown]
# On the right, the best two slots share neither a row nor a column. Added scores can never do that.
#
# But the proof that the search is exact no longer holds. It needed some rows to be the best whatever the column. Here
# row 0 is the best in column 0, and the worst in column 1. So UltraMem uses an approximation to draw up a shortlist of
# rows and columns, and then scores that shortlist exactly. It can miss a slot that should have won.
#
# UltraMem also spreads several smaller memories through the model, in place of one large one. Its second version puts a
# memory in every block, and makes each slot a neuron, as PEER does.
#
# ## Engram: do not search at all
#
# Much of what a model must learn by heart is tied to a few exact words, such as "Alexander the Great". For those, we do
# not need a learned query. The words themselves can be the address. That is the idea of Engram (Cheng et al., 2026).
#
# An **n-gram** is a run of tokens that follow one another. A run of two is a *bigram*, and a run of three a *trigram*.
# (This "n" has nothing to do with our number of sub-keys.) We would like one slot for every n-gram. But a model's
# *vocabulary*, the list of all the tokens that it knows, may have 50,000 entries. That makes 2.5 billion bigrams, which
# is far too many. So we use a **hash**: a fixed rule that turns any n-gram into the number of a slot in a smaller
# table. Ours has two steps.
#
# 1. Every token has a number, its *id*, which is less than the size $v$ of the vocabulary. Treat the n-gram's ids as
#    the digits of one large number $g$, written in base $v$. If the token at position $t$ has the id $c_t$, then the
#    trigram that ends there has $g = c_{t-2} \, v^2 + c_{t-1} \, v + c_t$. Before the start of the text, use the id 0.
# 2. Each head $h$ has a table of its own, with $N_h$ slots. It reads one of them: slot $g \bmod N_h$, the remainder
#    when $g$ is divided by $N_h$.
#
# Here are the bigrams of a real text, hashed for two heads. The bigram "the United" occurs twice, and gets the same
# slots both times. The word "the" also occurs twice, but after different words, so it gets different slots.

# %%
tokenizer = pkm.load("tiny", device="cpu").tokenizer
text = tokenizer.split("In the United States and the United Kingdom")
figures.hashing(text.pieces, text.ids, len(tokenizer), sizes=[1019, 1021])

# %% [markdown]
# ### Exercise 11.3: hash the n-grams
#
# Find the slots of the n-gram that ends at each token. `length` is the number of tokens in an n-gram. *12 minutes.*
#
# <details><summary>Hint 1: a case by hand</summary>
#
# With a vocabulary of 10, the ids are ordinary digits. For the ids 3, 1, 4 and the length 2, the numbers $g$ are 03, 31
# and 14. A head with 7 slots then reads the slots 3, 3 and 0.
#
# </details>
#
# <details><summary>Hint 2: the code</summary>
#
# A loop is fine. Make a list of the ids with `ids.tolist()`, and put `length - 1` zeros before them. For each token,
# start with `g = 0`, and go through its n-gram from the oldest id to the newest with `g = g * vocabulary + id`. Keep to
# whole numbers, because a float would round a large `g`. At the end, turn your lists of slots into a tensor with
# `torch.tensor`.
#
# </details>


# %%
def ngram_slots(ids, length, vocabulary, sizes):
    """ids (T,) and a list of the H tables' sizes -> slots (T, H), a tensor of whole numbers"""
    # SOLUTION
    padded = F.pad(ids, (length - 1, 0))
    g = torch.zeros_like(ids)
    for start in range(length):  # the oldest id first
        g = g * vocabulary + padded[start : start + len(ids)]
    return g[:, None] % torch.tensor(sizes)
    # END SOLUTION


check(ngram_slots)

# %% [markdown]
# ### Collisions
#
# There are far more n-grams than slots, so two unrelated n-grams can get the same slot. That is called a **collision**,
# and the two must then share one value. How often does it happen?

# %%
exploration(figures.collisions, predictions.COLLISIONS, heads=IntSlider(1, min=1, max=6))

# %%
figures.collisions_against_load()

# %% [markdown]
# Each further head gives a bigram another chance of a slot to itself. But once there are several times as many bigrams
# as one head has slots, most bigrams share all their slots, even with six heads.
#
# The heads still help then, because their tables' sizes are different prime numbers. Two bigrams that collide in one
# head hardly ever collide in another. So even a bigram that shares each of its slots has a *combination* of slots that
# is its own.
#
# A hash has a second weakness: it knows nothing of the wider context. "The bank" reads the same slots beside a river as
# in a city. So Engram, too, has a gate. It lays the heads' values end to end, to make the read $r$. Then it compares
# the read with the state $x$, which does know the context:
#
# $$\alpha = \operatorname{sigmoid}\!\left( \frac{x \cdot (W_K \, r)}{\sqrt d} \right), \qquad y = \alpha \; W_V \, r.$$
#
# The *sigmoid*, $1 / (1 + e^{-z})$, turns any number $z$ into one between 0 and 1. In PyTorch it is `torch.sigmoid`. So
# the gate $\alpha$ is one number from 0 to 1 for each token. It can learn to be small when the read does not fit the
# context. $W_K$ and $W_V$ are learned matrices, and $d$ is the width of the state.
#
# The real Engram has more parts. It uses bigrams and trigrams together, and a hash that mixes the ids more thoroughly.
# It also normalises the two vectors that the gate compares, and blends the outputs of neighbouring tokens.
#
# ### Exercise 11.4: a memory of hashed n-grams
#
# Write `forward`. It is given the slots, so you do not need exercise 11.3 for this one. *12 minutes.*
#
# <details><summary>Hint 1: the read</summary>
#
# Head `h` reads `self.tables[h](slots[:, h])`, which has the shape `(T, d / H)`. Join the heads' results with
# `torch.cat(..., dim=1)`.
#
# </details>
#
# <details><summary>Hint 2: the gate</summary>
#
# `(x * self.key(r)).sum(1, keepdim=True)` gives one dot product for each token. The width $d$ is `x.shape[1]`.
#
# </details>


# %%
class MyEngram(nn.Module):
    """Each head has a table of its own, and reads one slot of it."""

    def __init__(self, d, sizes):
        super().__init__()
        self.tables = nn.ModuleList(nn.Embedding(size, d // len(sizes)) for size in sizes)
        self.key = nn.Linear(d, d, bias=False)  # W_K
        self.value = nn.Linear(d, d, bias=False)  # W_V
        for table in self.tables:
            nn.init.normal_(table.weight, std=d**-0.5)

    def forward(self, x, slots):
        """x (T, d) and slots (T, H) -> y (T, d)"""
        # SOLUTION
        r = torch.cat([table(slots[:, h]) for h, table in enumerate(self.tables)], dim=1)
        match = (x * self.key(r)).sum(1, keepdim=True) / x.shape[1] ** 0.5
        return match.sigmoid() * self.value(r)
        # END SOLUTION


check(MyEngram)

# %% [markdown]
# ## Three layers, two tasks
#
# Now compare your three layers. Each example is a pair of words from a made-up vocabulary of 200, and has one of 16
# labels. Every word has a fixed random vector of 8 numbers, and a pair's state $x$ is its two vectors laid end to end.
# The layer is the whole model: its 16 outputs are the scores of the labels. It trains on 2,000 pairs, for one of two
# tasks.
#
# - **By heart.** The labels are random, like the facts about a name. We test on the same pairs that we trained on.
# - **By rule.** A pair's label follows from its state by a fixed rule, so similar states tend to have the same label.
#   We test on 2,000 pairs that the layer has never seen.

# %%
WORDS, LABELS, PAIRS = 200, 16, 2000


def examples(task, seed):
    """The pairs (2 * PAIRS, 2), their states and their labels. Only the first half is for training."""
    torch.manual_seed(seed)
    vectors, numbers = torch.randn(WORDS, 8), torch.randperm(WORDS**2)[: 2 * PAIRS]
    pairs = torch.stack([numbers // WORDS, numbers % WORDS], dim=1)
    x = vectors[pairs].flatten(1)
    if task == "by heart":
        return pairs, x, torch.randint(LABELS, (len(x),))
    return pairs, x, (x @ torch.randn(16, LABELS)).argmax(1)


def share_right(make_layer, rate, task, seed):
    pairs, x, labels = examples(task, seed)
    layer, inputs = make_layer(), [x]
    if isinstance(layer, MyEngram):
        # It also needs slots: those of the bigram that ends at each pair's second word.
        inputs.append(ngram_slots(pairs.flatten(), 2, WORDS, SIZES)[1::2])
    optimizer = torch.optim.Adam(layer.parameters(), lr=rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, 150)
    for batch in torch.randint(PAIRS, (150, 256)):
        optimizer.zero_grad()
        F.cross_entropy(layer(*[part[batch] for part in inputs]), labels[batch]).backward()
        optimizer.step()
        schedule.step()
    right = layer.eval()(*inputs).argmax(1) == labels
    tested = right[:PAIRS] if task == "by heart" else right[PAIRS:]
    return tested.float().mean().item()


# %% [markdown]
# To keep the comparison fair, we give all three layers tables of about 16,000 numbers. A slot of PEER holds two
# vectors, so it gets half as many slots. Each layer has its own learning rate: whichever of 0.01, 0.03, 0.1 and 0.3 did
# best over both tasks, in a separate trial. We train each layer three times, and each time a different *seed* sets the
# random numbers.
#
# Before you run the cell, write down which layer you expect to win each task. A layer joins in once it passes its
# checks.

# %% tags=["varies"]
SIZES = [1019, 1021]
layers = {"product keys": (lambda: MyMemory(d=16, n=32, H=2, k=4, d_q=16), 0.1)}
if check(MyPeer):
    layers["PEER"] = (lambda: MyPeer(d=16, n=23, H=2, k=4, d_q=16), 0.03)
if check(ngram_slots) and check(MyEngram):
    layers["hashed n-grams"] = (lambda: MyEngram(d=16, sizes=SIZES), 0.1)

shares = {}
for task in ("by heart", "by rule"):
    shares[task] = {name: [share_right(*layers[name], task, seed) for seed in range(3)] for name in layers}
    print(f"{task:>8}:", ", ".join(f"{name} {sum(seeds) / 3:.0%}" for name, seeds in shares[task].items()))
figures.contest(shares, chance=1 / LABELS)

# %% [markdown]
# <details><summary>What the figure shows, once all three layers are in it</summary>
#
# **By heart, the hash wins easily.** It scatters the pairs evenly over its slots, and a pair's slots never change. With
# product keys, similar states compete for the same slots although their labels are unrelated. The keys also move during
# training, so a pair can lose the slots in which it had stored its label.
#
# **By rule, the hash does little better than guessing.** A new pair lands on slots that unrelated pairs have filled.
# Product keys and PEER send a new state to the slots of similar states, and those hold the right label more often than
# not. So the same property loses one task and wins the other: *a learned search gives similar inputs the same slots,
# and a hash does not.* That is why Engram is added to a model beside its ordinary blocks, and does not replace them.
#
# **PEER does not beat the plain memory here.** Its paper reports that it does, in language models at equal computing
# cost. Our test cannot settle that. It is tiny, it holds the table's size equal and not the cost, and its answers are
# labels, which a fixed value can already store perfectly.
#
# </details>
#
# ## Fast-weight PKM: write while reading
#
# All the memories so far change only in training. If you tell the model your name, no slot stores it. Fast-weight
# product-key memory (Zhao and Jones, 2026) goes on changing its table while the model reads a text. Weights that change
# in this way are called **fast weights**.
#
# The model makes a **target** $z$ from the text: the vector that it wants to get back when it next asks a similar
# query. The memory reads $y$ as usual. Then it takes one step of gradient descent on the error
# $\tfrac12 \lVert y - z \rVert^2$. By lesson 3, each value's gradient is its weight times the gradient at the output,
# which here is $y - z$. So with a learning rate of 1, the step is
#
# $$V_m \leftarrow V_m + w_m \, (z - y) \qquad \text{for each } m \in S.$$
#
# Try it with your layer, untrained and with an empty table. We make up 2,000 facts, each of which is a random state
# with one of 16 labels, and show it each fact once. The target is a vector with a 1 at the place of the state's label,
# and zeros elsewhere. At the end we ask for all the labels back.


# %% tags=["varies"]
@torch.no_grad()
def recalled_after_one_pass(n):
    torch.manual_seed(0)
    x, labels = torch.randn(2000, 16), torch.randint(LABELS, (2000,))
    layer = MyMemory(d=16, n=n, H=1, k=4, d_q=16).eval()
    V = layer.values.weight.zero_()
    scores, slots = layer.search(x)
    for S, w, z in zip(slots[:, 0], scores[:, 0].softmax(-1), F.one_hot(labels), strict=True):
        y = w @ V[S]
        V[S] += torch.outer(w, z - y)
    return layer(x).argmax(1) == labels


figures.recall_by_age({n * n: recalled_after_one_pass(n) for n in (256, 64, 16)})

# %% [markdown]
# The newest facts, on the left, come back best. Older ones fade as later facts overwrite their slots, and they fade
# more slowly in a larger table. A write touches only $k$ slots, and product keys make a large table cheap to search.
# That is what makes them useful here.
#
# The paper writes once for each chunk of the text, and not for each token. It also adjusts the keys as it reads, so
# that all the slots are used. Its models were trained on texts of 4,000 tokens, and could find a planted fact in a text
# of 128,000.
#
# ## Recap
#
# | Design | What it changes | What it gains | What it costs |
# | :-- | :-- | :-- | :-- |
# | Memory Layers at Scale | $y = W_2 (r \odot \operatorname{SiLU}(W_1 x))$ | a read can be shut off | two matrices |
# | PEER | $V_m$ becomes $\operatorname{GELU}(P_m \cdot x) V_m$ | a slot responds to the state | two vectors a slot |
# | UltraMem | $a_i + b_j$ becomes $a_i^\top C \, b_j$ | winners need not line up | the search is not exact |
# | Engram | $S$ comes from a hash of the tokens | there is no search | similar inputs share nothing |
# | Fast-weight PKM | $V_m \leftarrow V_m + w_m (z - y)$ | it stores the present text | old entries fade |
#
# All five keep the main idea of 2019: store a large table, and let each token touch only a few of its rows. When you
# meet the next such paper, ask which stage it changes, and what it holds equal when it compares.
#
# ## References
#
# The results that we quote from these papers are their authors' own. We have not repeated them.
#
# - Berges et al. (2024), [Memory Layers at Scale](https://arxiv.org/abs/2412.09764). The library has its three changes,
#   as `values=`, `normalise_keys=True` and `gate=True`.
# - He (2024), [Mixture of A Million Experts](https://arxiv.org/abs/2407.04153), which introduces PEER.
# - Huang et al. (2024), [Ultra-Sparse Memory Network](https://arxiv.org/abs/2411.12364), and Huang et al. (2025),
#   [UltraMemV2](https://arxiv.org/abs/2508.18756).
# - Cheng et al. (2026), [Conditional Memory via Scalable Lookup](https://arxiv.org/abs/2601.07372), which introduces
#   Engram.
# - Zhao and Jones (2026), [Fast-weight Product Key Memory](https://arxiv.org/abs/2601.00671).
#
# This is the last lesson. To go on, train a model of your own as in [lesson 6](06-language-model.ipynb), and put it to
# the tests of [lesson 7](07-inside-a-model.ipynb).
