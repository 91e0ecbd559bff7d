# %% [markdown]
# # 2. Product search
#
# To find the best few of a million keys, you would expect to look at a million keys. If each key is made of two
# halves, two thousand half keys are enough, and the answer is exactly the same.
#
# **Goals.**
#
# - Search a 4 × 4 memory by hand, and then any memory in code.
# - Prove that the search is exact.
# - Shorten it twice, with a pruned grid and with a priority queue.
# - Say what it costs, and which sets of keys it cannot express.
#
# **Prerequisites.** The ideas of [lesson 1](01-key-value-memory.ipynb), but none of its answers. Broadcasting and
# `topk` in PyTorch.
#
# **Time.** about 75 minutes

# %%
import heapq
import timeit
from functools import partial

import torch
from ipywidgets import IntSlider

import pkm_explore as pkm
from pkm_explore import results
from pkm_explore.course import Prediction, check, exploration
from pkm_explore.course.figures import product_search as figures
from pkm_explore.course.own_layer import keep
from pkm_explore.memory import flat_topk
from pkm_explore.views.lookup import lookup_pictures

_ = torch.manual_seed(0)

# %% [markdown]
# ## Keys made of two halves
#
# A memory gives each of its $N$ slots a score, $s_m = K_m \cdot q$, and reads the best $k$. With a key of its own for
# every slot, that takes $N$ dot products.
#
# So do not store $N$ keys. Store two short lists of **sub-keys**, $A$ and $B$, and lay the slots out on a grid. The key
# in row $i$ and column $j$ is $A_i$ followed by $B_j$. Here 4 + 4 sub-keys make 16 keys.

# %%
A = torch.tensor([[1.0, 0], [1, 3], [0, -1], [2, 1]])
B = torch.tensor([[1.0, 1], [0, 1], [3, 1], [2, 1]])
figures.key_grid(A, B)

# %% [markdown]
# With $n$ sub-keys in each list there are $N = n^2$ slots, and slot $(i, j)$ has the number $m = i \cdot n + j$. The
# keys are the Cartesian *product* of the two lists, which gives the method its name. Only the keys are shared: every
# slot still has a value of its own.
#
# Cut the query in the same place, into $q_a$ and $q_b$. A dot product is a sum, so it falls in two:
#
# $$s_{ij} = A_i \cdot q_a + B_j \cdot q_b = a_i + b_j, \qquad a = A q_a, \quad b = B q_b.$$
#
# **A slot's score is its row's score plus its column's.** The $2n$ numbers in $a$ and $b$ settle all $n^2$ scores.
#
# ### A 4 × 4 case by hand
#
# Take a pen, and 5 minutes. The query is $q = (1, 2, 2, -1)$, and the sub-keys are those in the picture.
#
# 1. Work out $a$ and $b$.
# 2. Which three slots score best? Give their numbers. Try to find them without all 16 sums.
#
# <details><summary>Answer</summary>
#
# With $q_a = (1, 2)$ and $q_b = (2, -1)$, we get $a = (1, 7, -2, 4)$ and $b = (1, -1, 5, 3)$.
#
# The best row is 1 and the best column is 2, so the best slot is $1 \cdot 4 + 2 = 6$, with $7 + 5 = 12$. Next come
# slot 7, with $7 + 3 = 10$, and slot 14, with $4 + 5 = 9$.
#
# </details>

# %% [markdown]
# The code does it both ways: with all 16 keys written out, and with the two halves.

# %%
q = torch.tensor([1.0, 2, 2, -1])
K = torch.stack([torch.cat([A[i], B[j]]) for i in range(4) for j in range(4)])  # a real layer never builds this
a, b = A @ q[:2], B @ q[2:]
print("The 16 dot products equal the 16 sums:", torch.equal(K @ q, (a[:, None] + b).flatten()))
figures.score_tables(a, b, k=3)

# %% [markdown]
# On the left, the winners might be anywhere. On the right the rows and columns are sorted, and the winners have
# gathered in the top left corner. The whole search rests on that.
#
# Mind the two ways to name a cell. Its **row and column** $(i, j)$ say where the slot is stored. Its **ranks**
# $(r, r')$, counted from 1, say where it lies after sorting, for this query alone. The best slot has the ranks
# $(1, 1)$, but it is stored at $(1, 2)$.
#
# ### Exercise 2.1: score the halves
#
# Compute $a$ and $b$ for a batch of $T$ queries. This is a part of the layer that you finish in lesson 3. *5 minutes.*
#
# <details><summary>Hint</summary>
#
# `queries.chunk(2, dim=-1)` cuts every query in the middle. Then each half needs one matrix product.
#
# </details>


# %%
def half_scores(queries, A, B):
    """queries (T, d_q), A and B (n, d_q / 2) -> a and b, each (T, n)"""
    # SOLUTION
    q_a, q_b = queries.chunk(2, dim=-1)
    return q_a @ A.T, q_b @ B.T
    # END SOLUTION


check(half_scores)

# %%
keep(half_scores)  # saves it for lesson 3, once it passes

# %% [markdown]
# ## The search is exact
#
# The search has three steps:
#
# 1. Find the best $k$ rows by $a$, and the best $k$ columns by $b$.
# 2. Add up the $k \times k$ **candidates** where they cross.
# 3. Keep the best $k$ of those.
#
# Could a winner hide outside the candidates? Let $k = 3$, and look at any slot in the fourth best row.

# %%
figures.rivals(a, b, r=4, r_prime=2, whole_rectangle=False)

# %% [markdown]
# **Theorem.** The best $k$ scores among the candidates are the best $k$ scores among all $n^2$ slots.
#
# **Proof.** Take a slot $(i, j)$ that is not a candidate. Say that its row is not among the best $k$; the argument for
# a column is the same. Each of the best $k$ rows $i'$ has $a_{i'} \ge a_i$. If $j$ is among the best $k$ columns, let
# $j' = j$. If not, let $j'$ be the best column. Either way $b_{j'} \ge b_j$, so
#
# $$s_{i'j'} = a_{i'} + b_{j'} \;\ge\; a_i + b_j = s_{ij}.$$
#
# That makes $k$ candidates which score at least as well as $(i, j)$. So the best $k$ can do without it.
# $\blacksquare$
#
# The proof assumes nothing about the query or the sub-keys. This is not an approximate search that is usually right.
# Only a tie leaves a choice: two correct searches may then name different slots, but they give the same scores.
#
# **Question.** Would the search still be exact if a slot scored $a_i \cdot b_j$? Or $\min(a_i, b_j)$?
#
# <details><summary>Answer</summary>
#
# The proof needs only that a better row or a better column never lowers the score. That holds for the minimum. It
# fails for the product once scores can be negative: the worst row and the worst column may then make the best slot.
#
# </details>

# %% [markdown]
# Here is the library's search beside brute force, on 1,000 random queries.

# %%
many_a, many_b = torch.randn(2, 1000, 64)
found, brute_force = pkm.product_topk(many_a, many_b, k=8), flat_topk(many_a, many_b, k=8)
print("Queries with the same 8 scores:", (found.scores == brute_force.scores).all(-1).sum().item())

# %% [markdown]
# ### Exercise 2.2: the search
#
# Write the three steps for a batch, without ever making all $n^2$ sums. You may assume $k \le n$. The first case that
# the check tries is the one that you did by hand. *15 minutes.*
#
# A layer with a wrong search still trains, and its loss still falls. Only a comparison with brute force shows the
# fault, so that is what the check does.
#
# <details><summary>Hint 1: the candidates</summary>
#
# `a.topk(k)` gives the best scores and their rows. Shapes `(T, k, 1)` and `(T, 1, k)` add up to `(T, k, k)`. Flatten
# the last two axes, and use `topk` again.
#
# </details>
#
# <details><summary>Hint 2: the slot numbers</summary>
#
# The second `topk` gives places in the $k \times k$ grid, from 0 to $k^2 - 1$. `place // k` and `place % k` are the two
# ranks, counted from 0. `rows.gather(1, rank)` turns a rank into the row that has it.
#
# </details>


# %%
def product_search(a, b, k):
    """a and b (T, n) -> scores (T, k), best first, and their slots i * n + j (T, k)"""
    # SOLUTION
    n = a.shape[-1]
    best_a, rows = a.topk(k)
    best_b, columns = b.topk(k)
    candidates = best_a[:, :, None] + best_b[:, None, :]  # (T, k, k)
    scores, places = candidates.flatten(1).topk(k)
    i, j = rows.gather(1, places // k), columns.gather(1, places % k)
    return scores, i * n + j
    # END SOLUTION


check(product_search)

# %%
keep(product_search)

# %% [markdown]
# ## The pruned grid
#
# The proof looked up one column. But in a sorted table, scores fall to the right as well as downwards. So a pair is
# matched or beaten by the whole rectangle between it and the corner.

# %%
figures.rivals(a, b, r=2, r_prime=3, whole_rectangle=True)

# %% [markdown]
# The rectangle of the ranks $(r, r')$ holds $r r'$ pairs, so $r r' - 1$ rivals. With $k$ rivals or more, a pair is not
# needed. That leaves the pairs with
#
# $$r \, r' \le k.$$
#
# This depends on the ranks alone, so the list of pairs is made once and serves every query.

# %%
exploration(
    figures.pruned_grid,
    Prediction(
        "With k = 32 there are 32 × 32 = 1,024 candidates. How many of them can ever be among the best 32?",
        ["Exactly 32", "About 120", "About half", "All 1,024"],
        "About 120",
        "119 pairs lie on or under the hyperbola r·r′ = 32. Which 32 of them win depends on the query: move its "
        "slider, and see that the dark cells never leave the light ones.",
    ),
    k=IntSlider(8, min=1, max=64),
    query=IntSlider(1, min=1, max=30),
)

# %%
figures.pairs_against_k()

# %% [markdown]
# The row of rank $r$ keeps $\lfloor k / r \rfloor$ pairs. So their number grows hardly faster than $k$ itself:
#
# $$\sum_{r=1}^{k} \left\lfloor \frac{k}{r} \right\rfloor \le k \left(1 + \frac12 + \dots + \frac1k\right)
# \le k (1 + \ln k).$$
#
# ### Exercise 2.3: list the pairs
#
# List the pairs of ranks that can be among the best $k$, in any order. *3 minutes.*
#
# <details><summary>Hint</summary>
#
# For $k = 2$ they are `[(1, 1), (1, 2), (2, 1)]`. For each $r$ from 1 to $k$, how far can $r'$ go?
#
# </details>


# %%
def possible_pairs(k):
    """k -> a list of pairs of ranks (r, r′), counted from 1"""
    # SOLUTION
    return [(r, r_prime) for r in range(1, k + 1) for r_prime in range(1, k // r + 1)]
    # END SOLUTION


check(possible_pairs)

# %% [markdown]
# The library searches in this way. Here is a real lookup: head 3 of the model `tiny`, at the last token of a text. It
# finds the best 8 of 16,384 slots, which are the dark cells.

# %%
model = pkm.load("tiny", device="cpu")
steps = model.lookup("The capital of the United", head=3)
print(f"Pairs scored: {steps.scored.sum()}. Agrees with brute force: {steps.agrees_with_brute_force}")
lookup_pictures(steps, model.slots().labels(steps.slots.tolist()))[5].picture

# %% [markdown]
# ## The priority queue
#
# The pruned grid holds every pair that wins for *some* query. For one given query we can score fewer still, by finding
# the winners one at a time.
#
# 1. Put the corner $(1, 1)$ in a priority queue.
# 2. Take the best pair out of the queue. It is the next winner.
# 3. Put in its right neighbour. If it was in the first column, put in the pair below it too. Go back to step 2.
#
# Each row's scores fall from left to right, so only the first pair not yet taken from a row can be the next winner.
# And a row need not be opened before the first pair of the row above is taken, since that pair is at least as good as
# all of it. So the next winner is always in the queue.

# %%
exploration(
    figures.queue_step,
    Prediction(
        "Ten winners have been taken from a large table. What is the most that can be waiting in the queue?",
        ["11 pairs", "20 pairs", "55 pairs", "90 pairs"],
        "11 pairs",
        "The queue starts with one pair. Each step takes one out and puts at most two in. It is usually shorter than "
        "that: it holds one pair for each open row.",
    ),
    taken=IntSlider(0, min=0, max=20, description="winners taken"),
)

# %%
figures.queue_order(k=20)

# %% [markdown]
# The queue scores fewer than $2k$ pairs before the last winner comes out, and each step on a heap costs $O(\log k)$.
# That is $O(k \log k)$ in all.
#
# Why, then, does the library use the pruned grid? Each step of the queue waits for the one before, and every token
# takes a path of its own. The pruned grid is the same few additions for every token, so a whole batch is one tensor
# operation.
#
# ### Exercise 2.4: walk with a queue
#
# Write the walk for one query, in plain Python. The lists are sorted already. Return places in them, which Python
# counts from 0: the first winner is `(0, 0)`. *10 minutes.*
#
# <details><summary>Hint 1</summary>
#
# `heapq.heappush(queue, entry)` and `heapq.heappop(queue)` work on a plain list. The *smallest* entry comes out first,
# so use entries such as `(-score, row, column)`.
#
# </details>
#
# <details><summary>Hint 2</summary>
#
# Before you put a neighbour in, make sure that it is inside the table.
#
# </details>


# %%
def queue_search(a, b, k):
    """Two lists of scores, each sorted best first -> the k best pairs (row, column), best first"""
    # SOLUTION
    queue, winners = [(-(a[0] + b[0]), 0, 0)], []
    while len(winners) < k:
        _, row, column = heapq.heappop(queue)
        winners.append((row, column))
        if column + 1 < len(b):
            heapq.heappush(queue, (-(a[row] + b[column + 1]), row, column + 1))
        if column == 0 and row + 1 < len(a):
            heapq.heappush(queue, (-(a[row + 1] + b[column]), row + 1, column))
    return winners
    # END SOLUTION


check(queue_search)

# %% [markdown]
# ## The cost
#
# | | Flat keys | Product keys |
# | --- | --- | --- |
# | Numbers stored in keys | $N d_q$ | $2 \cdot n \cdot d_q / 2 = \sqrt{N} d_q$ |
# | Multiply-adds for the dot products | $N d_q$ | $\sqrt{N} d_q$ |
# | Additions for the pairs | none | $k^2$, or about $k \ln k$ when pruned |
# | Scores to choose the best from | $N$ | $2 \sqrt{N}$, and then the pairs |
# | Numbers stored in values | $N d$ | $N d$ |
#
# So a search takes $O(\sqrt{N} d_q + k^2)$ operations in place of $O(N d_q)$. The paper gives
# $O((\sqrt{N} + k^2) \, d_q)$, but a pair needs only one addition, not a new dot product. Note the last row: the values
# take as much room as ever. Product keys save the search, not the storage.

# %%
d_q, k, ns = 128, 32, [32, 64, 128, 256, 512, 1024]
costs = {"flat keys": [n * n * d_q for n in ns], "product keys": [n * d_q + k * k for n in ns]}
figures.cost_against_slots(ns, costs)

# %% [markdown]
# Four times the slots cost flat keys four times as much, and product keys at most twice as much. Counting operations
# is not timing them, so try both on your machine. These are the library's layers, with one head and 32 tokens.

# %%
x = torch.randn(32, 16)
for n in (32, 128, 512):
    times = []
    for flat in (True, False):
        layer = pkm.ProductKeyMemory(16, sub_keys=n, heads=1, k=8, key_dim=32, flat_keys=flat).eval()
        with torch.no_grad():
            times.append(1000 * min(timeit.repeat(partial(layer, x), number=1, repeat=3)))
    print(f"{n * n:>7,} slots: flat keys {times[0]:6.1f} ms, product keys {times[1]:4.1f} ms")

# %% [markdown]
# ## The price
#
# The search is exact for the keys that we have. The price is in which keys we can have. Compare the winners of a
# product memory with those of a memory whose keys are all independent, laid out on the same grid.

# %%
exploration(
    figures.winners_on_the_grid,
    Prediction(
        "With product keys, the best slot is in row 3 and column 5. Where can the second best be?",
        ["Anywhere", "Next to it on the grid", "In row 3 or in column 5", "Anywhere except row 3 and column 5"],
        "In row 3 or in column 5",
        "A slot (i, j) in another row and another column is beaten by both (3, j) and (i, 5), as well as by the best. "
        "Being next to it means nothing, since the order of the sub-keys is arbitrary.",
    ),
    query=IntSlider(1, min=1, max=30),
)

# %%
figures.sharing_with_the_best()

# %% [markdown]
# Take any two rows and any two columns. The four keys where they cross are made of the same four sub-keys, so
#
# $$K_{(i,j)} + K_{(i',j')} = K_{(i,j')} + K_{(i',j)}.$$
#
# They form a rectangle, and **any three of them fix the fourth**. The same holds for their scores, whatever the query.
# No training can make a query prefer both $(i, j)$ and $(i', j')$ to both of the other two corners. And to move one
# slot's key is to move the keys of its whole row or column.
#
# A table of keys is a product only if, in some order of its slots, the first halves agree along every row and the
# second halves agree down every column. It has $n d_q$ free numbers, where flat keys have $n^2 d_q$.
#
# **Question.** Let $d_q = 2$, so that each half is one number. Which of these sets of four keys is a product?
#
# - The corners of a square: $(1, 1)$, $(1, -1)$, $(-1, 1)$, $(-1, -1)$.
# - The same square, turned and shrunk: $(1, 0)$, $(0, 1)$, $(-1, 0)$, $(0, -1)$.
#
# <details><summary>Answer</summary>
#
# Only the first, with $A = B = \{1, -1\}$. The second has three different first halves, and $n = 2$ allows two. In a
# real layer the query comes from a learned linear map, which could undo the turn. But no linear map helps with four
# keys that do not form a parallelogram.
#
# </details>
#
# ### Exercise 2.5: the nearest product
#
# You are given a free key for every cell of the grid. Find the sub-keys whose product is nearest to them, by the sum of
# squared differences. *7 minutes.*
#
# <details><summary>Hint</summary>
#
# $A_i$ stands in for the first halves of all $n$ keys in row $i$, and for nothing else. Which point has the least sum
# of squared distances to $n$ given points?
#
# </details>


# %%
def nearest_product(keys):
    """keys (n, n, d_q), where keys[i, j] is for row i and column j -> A and B, each (n, d_q / 2)"""
    # SOLUTION
    first, second = keys.chunk(2, dim=-1)
    return first.mean(1), second.mean(0)
    # END SOLUTION


check(nearest_product)

# %% [markdown]
# How much of a random table of keys does its nearest product keep? This cell runs once your answer passes.

# %%
if check(nearest_product):
    for n in (2, 8, 32, 128):
        keys = torch.randn(n, n, 64)
        rows, columns = nearest_product(keys)
        product = torch.cat([rows[:, None].expand(n, n, -1), columns[None].expand(n, n, -1)], dim=-1)
        kept = 1 - (keys - product).square().sum() / keys.square().sum()
        print(f"n = {n:>3}: it keeps {kept:5.1%} of the variance, and 1/n is {1 / n:5.1%}")

# %% [markdown]
# It keeps about $1/n$, its share of the free numbers. So you cannot train flat keys and turn them into a product
# afterwards. A product memory is trained as one from the start, and its queries learn to suit the grid.
#
# Does the price show after training? In this stored experiment, both kinds learn to imitate a feed-forward block of
# distilgpt2, a small pretrained language model, with equal numbers of slots. The first panel is the error: the share of
# the variance in the block's output that the memory fails to explain. The second is how unevenly the slots are used, by
# a measure that lesson 4 defines. The third is the time. Lower is better in all three. A gap means little unless it
# exceeds the error bars, which show the spread over seeds.

# %%
results.plot("flat_keys")

# %% [markdown]
# The price shows. At equal slots, flat keys leave 5 percentage points less of the variance unexplained: about what
# product keys gain from four times the slots. Product keys are used a little more evenly. Their real case is the last
# panel: their time hardly grows, so they can afford a table that flat keys cannot.
#
# ## Recap
#
# - A product key is two sub-keys end to end, so slot $i \cdot n + j$ scores $a_i + b_j$.
# - The best $k$ slots lie where the best $k$ rows cross the best $k$ columns. The search is exact.
# - Only the ranks with $r r' \le k$ can win. A priority queue scores fewer pairs still, but one at a time.
# - Ranks are not slot numbers. Test any search against brute force.
# - The search costs about $\sqrt{N} d_q$ in place of $N d_q$. The values still take $N d$ numbers.
# - The price is that keys are tied: three corners of a rectangle fix the fourth.
#
# ## References
#
# - Lample, Sablayrolles, Ranzato, Denoyer and Jégou (2019),
#   [Large Memory Layers with Product Keys](https://arxiv.org/abs/1907.05242). The $k \times k$ search and its cost.
# - The library's search is `pkm_explore/memory/search.py`. Run `pkm.product_topk??` in a cell to read it.
#
# Next: [3. The layer](03-the-layer.ipynb), where your parts become a layer that runs a real model.
