# %% [markdown]
# # 2. Product search
#
# To find the best few of a million keys, you would expect to score all million of them. But if each key is made of two
# halves, it is enough to score two thousand halves, and the answer is exactly the same.
#
# **Goals.**
#
# - Search a 4 × 4 memory by hand, and then any memory in code.
# - Prove that the search never misses a best slot.
# - Make it shorter still, in two ways.
# - Say what it costs, and which sets of keys it cannot represent.
#
# **Prerequisites.** The ideas of [lesson 1](01-key-value-memory.ipynb), but none of its answers. Broadcasting and
# `topk` in PyTorch.
#
# **Time.** about 75 minutes

# %%
import heapq
import time
import timeit
from functools import partial

import torch
from ipywidgets import IntSlider

import pkm_explore as pkm
from pkm_explore import results
from pkm_explore.course import check, exploration, predictions
from pkm_explore.course.figures import product_search as figures
from pkm_explore.course.own_layer import keep
from pkm_explore.memory import flat_topk
from pkm_explore.views.lookup import lookup_pictures

_ = torch.manual_seed(0)

# %% [markdown]
# ## Keys made of two halves
#
# A memory compares a query $q$ with the key $K_m$ of each of its $N$ slots. That gives the scores $s_m = K_m \cdot q$,
# and the memory reads the $k$ slots that score best. If every slot has a key of its own, the scores take $N$ dot
# products.
#
# So we will not store $N$ keys. We store two short lists of half-width vectors, $A$ and $B$, which are called
# **sub-keys**. We lay the slots out on a grid. The key of the slot in row $i$ and column $j$ is $A_i$ followed by
# $B_j$. In the picture, 4 + 4 sub-keys make 16 keys.

# %%
A = torch.tensor([[1.0, 0], [1, 3], [0, -1], [2, 1]])
B = torch.tensor([[1.0, 1], [0, 1], [3, 1], [2, 1]])
figures.key_grid(A, B)

# %% [markdown]
# With $n$ sub-keys in each list there are $N = n^2$ slots. Rows and columns are numbered from 0, and slot $(i, j)$ has
# the number $m = i \cdot n + j$. The set of all pairs from two lists is called their Cartesian *product*, which gives
# the method its name. Only the keys are built from shared parts: every slot still has a value of its own.
#
# Cut the query into two halves as well, $q_a$ and $q_b$. A dot product is a sum over the coordinates, so it splits into
# a sum over the first half and a sum over the second:
#
# $$s_{ij} = A_i \cdot q_a + B_j \cdot q_b = a_i + b_j, \qquad a = A q_a, \quad b = B q_b.$$
#
# Here $a_i$ is the score of row $i$, and $b_j$ is the score of column $j$. **A slot's score is its row's score plus its
# column's score.** So once we have the $2n$ numbers in $a$ and $b$, any of the $n^2$ scores takes just one addition.
#
# ### A 4 × 4 case by hand
#
# Allow 5 minutes for this, with pen and paper. The query is $q = (1, 2, 2, -1)$, and the sub-keys are those in the
# picture.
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
# We call the best $k$ slots the **winners**. In the left table, they might be anywhere. In the right table, the rows
# and the columns have been sorted by their scores, best first. Now the winners have gathered in the top left corner, so
# that corner is the only place where we need to look.
#
# There are now two ways to name a cell, and mixing them up is the commonest bug in this lesson.
#
# - Its **row and column** $(i, j)$ say where the slot is stored. They are counted from 0, and never change.
# - Its **ranks** $(r, r')$ say where it lies in the sorted table. They are counted from 1, and change with the query.
#
# For example, the best slot always has the ranks $(1, 1)$. For our query, it is stored in row 1 and column 2.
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
# 1. Find the $k$ rows with the highest scores in $a$, and the $k$ columns with the highest scores in $b$.
# 2. These rows and columns cross in $k \times k$ slots, the **candidates**. Work out their scores.
# 3. Keep the best $k$ candidates.
#
# Could a winner hide outside the candidates? Let $k = 3$, and look at any slot in the fourth best row. The three slots
# above it have the same column and a better row. So three slots beat it, and it cannot be among the best three. The
# proof below says the same for any $k$.

# %%
figures.rivals(a, b, r=4, r_prime=2, whole_rectangle=False)

# %% [markdown]
# **Theorem.** The best $k$ scores among the candidates are the best $k$ scores among all $n^2$ slots.
#
# **Proof.** Take any slot $(i, j)$ that is not a candidate. We will find $k$ candidates that score at least as well.
#
# Since the slot is not a candidate, its row or its column is outside the best $k$. Suppose that it is the row, as the
# argument for the column is the same. Then each of the best $k$ rows $i'$ has $a_{i'} \ge a_i$.
#
# Next we need a column $j'$ that is among the best $k$ and has $b_{j'} \ge b_j$. If $j$ is among the best $k$, take $j$
# itself. If it is not, take the best column. Now, for each of the best $k$ rows $i'$, the slot $(i', j')$ is a
# candidate, and
#
# $$s_{i'j'} = a_{i'} + b_{j'} \;\ge\; a_i + b_j = s_{ij}.$$
#
# So there are $k$ candidates that score at least as well as $(i, j)$, and leaving it out does not change the best $k$
# scores. $\blacksquare$
#
# The proof assumes nothing about the query or the sub-keys, so the search is always right, and not just usually. If two
# slots tie for the last place, two correct searches may name different slots. They will still give the same scores.
#
# **Question.** Would the search still be exact if a slot scored $a_i \cdot b_j$? Or $\min(a_i, b_j)$?
#
# <details><summary>Answer</summary>
#
# The proof uses only one fact: moving to a better row or a better column never lowers a slot's score. That is true of
# the minimum, so the search would still be exact. It is false for the product, because two negative numbers multiply to
# a positive one. The worst row and the worst column could then make the best slot.
#
# </details>

# %% [markdown]
# To test a search, we compare it with **brute force**, which simply scores all $n^2$ slots. Here is the library's
# search against brute force, on 1,000 random queries.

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
# `a.topk(k)` gives the best $k$ scores and the rows that they belong to, each with the shape `(T, k)`. Do the same for
# `b`. If you give the two sets of scores the shapes `(T, k, 1)` and `(T, 1, k)`, their sum has the shape `(T, k, k)`
# and holds every candidate. Flatten the last two axes, and use `topk` again.
#
# </details>
#
# <details><summary>Hint 2: the slot numbers</summary>
#
# The last `topk` gives places in the flattened $k \times k$ grid, from 0 to $k^2 - 1$. These are not slot numbers yet.
# `place // k` is the rank of the winner's row, and `place % k` is the rank of its column, both counted from 0 here. If
# `rows` came from `a.topk(k)`, then `rows.gather(1, place // k)` looks up the row $i$ that has that rank. Find $j$ in
# the same way.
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
# Even some of the $k \times k$ candidates can never win, so we can *prune* them: leave them out. Think of each cell of
# the sorted table as a **pair** of ranks. Scores fall as you go down the table, and also as you go to the right. So
# draw the rectangle between a pair and the top left corner. Every other pair in that rectangle scores at least as well.

# %%
figures.rivals(a, b, r=2, r_prime=3, whole_rectangle=True)

# %% [markdown]
# For the pair $(r, r')$, the rectangle has $r$ rows and $r'$ columns. So it holds $r r' - 1$ other pairs, and all of
# them score at least as well. If that makes $k$ or more, the best $k$ can be chosen without our pair. We therefore need
# to score only the pairs with
#
# $$r \, r' \le k.$$
#
# This condition mentions only ranks, and no scores. So we can make the list of pairs once, and use it for every query.

# %%
exploration(
    figures.pruned_grid,
    predictions.PAIRS_THAT_CAN_WIN,
    k=IntSlider(8, min=1, max=64),
    query=IntSlider(1, min=1, max=30),
)

# %%
figures.pairs_against_k()

# %% [markdown]
# How many pairs are left? In the row of rank $r$, the condition allows $r'$ to go up to $k / r$, rounded down. Add that
# up over the rows. The total is about $k \ln k$, which is far less than $k^2$:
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
# The library searches in this way. Here is a real lookup in the model `tiny`, for the last token of a text. The model
# makes four lookups for each token, called heads 0 to 3, and this is head 3. It finds the best 8 of 16,384 slots. They
# are the dark cells.

# %%
model = pkm.load("tiny", device="cpu")
steps = model.lookup("The capital of the United", head=3)
print(f"Pairs scored: {steps.scored.sum()}. Agrees with brute force: {steps.agrees_with_brute_force}")
lookup_pictures(steps, model.slots().labels(steps.slots.tolist()))[5].picture

# %% [markdown]
# ## The priority queue
#
# The pruned grid holds every pair that can win for *some* query. For one particular query we can score fewer pairs
# still, by finding the winners one at a time. We use a **priority queue**: a collection from which the best entry can
# be taken quickly.
#
# 1. Put the corner pair $(1, 1)$ in the queue.
# 2. Take the best pair out of the queue. It is the next winner.
# 3. Put the pair to its right in the queue. If the winner was in the first column, put in the pair below it too.
# 4. Go back to step 2, until you have $k$ winners.
#
# Why is the next winner always in the queue? There are two kinds of row to think about.
#
# - **Rows that we have reached.** Along a row, the scores fall from left to right. So the best pair left in the row is
#   the leftmost one that has not been taken. Step 3 keeps exactly that pair in the queue.
# - **Rows that we have not reached.** We reach a new row when the first pair of the row above it is taken. Until then,
#   that first pair is waiting in the queue. It scores at least as well as any pair in the rows below it, so none of
#   those rows is needed yet.

# %%
exploration(
    figures.queue_step, predictions.QUEUE_LENGTH, taken=IntSlider(0, min=0, max=20, description="winners taken")
)

# %%
figures.queue_order(k=20)

# %% [markdown]
# Each winner adds at most two pairs, so fewer than $2k$ pairs are scored before the last winner comes out. A priority
# queue is usually built as a *heap*, in which adding or taking an entry costs $O(\log k)$ steps. That makes
# $O(k \log k)$ in all.
#
# Why, then, does the library use the pruned grid? The queue works one step after another, and its steps are different
# for every token. The pruned grid makes the same additions for every token. So PyTorch can do them for a whole batch in
# one operation, which is much quicker.
#
# ### Exercise 2.4: walk with a queue
#
# Write the search with a queue, for one query, in plain Python. The two lists of scores are sorted already. Return each
# winner as a pair of positions in those lists. Python counts positions from 0, so the first winner is `(0, 0)`.
# *10 minutes.*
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
# So a search takes $O(\sqrt{N} d_q + k^2)$ operations in place of $O(N d_q)$. (Lample et al., who introduced the
# method, give $O((\sqrt{N} + k^2) \, d_q)$. That counts a dot product for each pair, where one addition is enough.)
#
# Note the last row of the table: the values take as much room as ever. Product keys make the search cheap, but the
# table of values must still be stored.

# %%
d_q, k, ns = 128, 32, [32, 64, 128, 256, 512, 1024]
costs = {"flat keys": [n * n * d_q for n in ns], "product keys": [n * d_q + k * k for n in ns]}
figures.cost_against_slots(ns, costs)

# %% [markdown]
# With four times as many slots, flat keys need four times the work, and product keys at most twice the work. But fewer
# operations do not always mean less time, so let us time both. These are the library's layers, with one head, reading
# 32 tokens. We count the processor's time, so other programs on the machine make little difference.

# %% tags=["varies"]
x = torch.randn(32, 16)
for n in (32, 128, 512):
    times = []
    for flat in (True, False):
        layer = pkm.ProductKeyMemory(16, sub_keys=n, heads=1, k=8, key_dim=32, flat_keys=flat).eval()
        with torch.no_grad():
            layer(x)  # the first call is slower
            calls, seconds = timeit.Timer(partial(layer, x), timer=time.process_time).autorange()
        times.append(1000 * seconds / calls)
    print(f"{n * n:>7,} slots: flat keys {times[0]:6.1f} ms, product keys {times[1]:4.1f} ms")

# %% [markdown]
# ## The price
#
# The search is exact, so what have we given up? We can no longer choose each slot's key freely, because it shares its
# halves with other slots. To see the effect, compare the winners under product keys with the winners under flat keys.
# Both memories are drawn on the same grid.

# %%
exploration(figures.winners_on_the_grid, predictions.SECOND_BEST, query=IntSlider(1, min=1, max=30))

# %%
figures.sharing_with_the_best()

# %% [markdown]
# Here is the reason. Take any two rows $i$ and $i'$, and any two columns $j$ and $j'$. They cross in four slots, the
# corners of a rectangle on the grid. Add the keys of two opposite corners. Whichever two you choose, you get
# $A_i + A_{i'}$ followed by $B_j + B_{j'}$. So
#
# $$K_{(i,j)} + K_{(i',j')} = K_{(i,j')} + K_{(i',j)}.$$
#
# So **if you know three of these keys, the fourth is fixed**. The four scores obey the same equation, whatever the
# query. This means that $(i, j)$ and $(i', j')$ can never both score higher than the other two corners, however long we
# train. It also means that training cannot move one slot's key alone. Changing a sub-key changes the keys of a whole
# row or column.
#
# So most sets of keys cannot be written as a product. It must be possible to lay them out on a grid so that the keys of
# each row have the same first half, and the keys of each column have the same second half. Counting shows how special
# that is. With flat keys, training can choose $n^2 d_q$ numbers. With product keys it can choose only $n d_q$.
#
# **Question.** Let $d_q = 2$, so that each half is one number. Which of these sets of four keys is a product?
#
# - The corners of a square: $(1, 1)$, $(1, -1)$, $(-1, 1)$, $(-1, -1)$.
# - The same square, turned and shrunk: $(1, 0)$, $(0, 1)$, $(-1, 0)$, $(0, -1)$.
#
# <details><summary>Answer</summary>
#
# Only the first, with $A = B = \{1, -1\}$. In the second set, the first halves are 1, 0 and −1. That is three different
# numbers, and $A$ can hold only two.
#
# In a real layer, the query is made by a learned matrix. That matrix could turn the queries, which has the same effect
# as turning the square back. But no matrix can help if the four keys do not form a parallelogram.
#
# </details>
#
# ### Exercise 2.5: the nearest product
#
# You are given a flat key for every cell of the grid. Find the sub-keys $A$ and $B$ whose product keys come closest to
# the given keys. Closest means that the sum of the squared differences is as small as possible. *7 minutes.*
#
# <details><summary>Hint</summary>
#
# $A_i$ must take the place of the first half of each of the $n$ keys in row $i$. It affects no other key, so you can
# choose each $A_i$ separately. Given $n$ points, which single point has the smallest sum of squared distances to them?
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
# How well can product keys imitate a table of random flat keys? The next cell runs once your answer passes. It measures
# the share of the keys' variance that the imitation keeps: 100% would be a perfect copy, and 0% is no better than
# setting every key to zero.

# %%
if check(nearest_product):
    for n in (2, 8, 32, 128):
        keys = torch.randn(n, n, 64)
        rows, columns = nearest_product(keys)
        product = torch.cat([rows[:, None].expand(n, n, -1), columns[None].expand(n, n, -1)], dim=-1)
        kept = 1 - (keys - product).square().sum() / keys.square().sum()
        print(f"n = {n:>3}: it keeps {kept:5.1%} of the variance, and 1/n is {1 / n:5.1%}")

# %% [markdown]
# The imitation keeps only about $1/n$ of the variance. That matches our count: product keys have $n d_q$ numbers to
# choose, which is $1/n$ of the $n^2 d_q$ numbers in the flat keys. So you cannot train flat keys and convert them to
# product keys afterwards. A product-key memory is trained with its sub-keys from the start, and its queries learn to
# suit them.
#
# Does this limit matter once the memory is trained? To find out, we ran an experiment beforehand and stored its
# results. We took one feed-forward block of distilgpt2, a small pretrained language model. Then we trained memories
# with each kind of key to give the same outputs as that block. Lower is better in all three panels.
#
# - The first panel shows the error, as *variance unexplained*. At 0% the memory copies the block perfectly. At 100% it
#   does no better than always giving the block's mean output.
# - The second shows how unevenly the slots are used, by a measure that lesson 4 defines.
# - The third shows the time for one token.
#
# Each run was repeated with several random seeds, and the error bars show how much the results varied. A gap that is
# smaller than the bars means little.

# %%
results.plot("flat_keys")

# %% [markdown]
# The limit does matter. With the same number of slots, the error of flat keys is 5<!-- flat_keys.gap --> percentage
# points lower. Product keys need about four times as many slots to catch up, although they use their slots a little
# more evenly. Their advantage is in the last panel. Their time hardly grows with the table, so they can afford a table
# that would be far too slow with flat keys.
#
# ## Recap
#
# - A product key is two sub-keys end to end, so slot $i \cdot n + j$ scores $a_i + b_j$.
# - The best $k$ slots lie where the best $k$ rows cross the best $k$ columns. The search is exact.
# - Only pairs whose ranks have $r r' \le k$ can win. A priority queue scores fewer pairs still, but one at a time.
# - Ranks are not slot numbers. Test any search against brute force.
# - The search costs about $\sqrt{N} d_q$ in place of $N d_q$. The values still take $N d$ numbers.
# - The price is that slots share parts of their keys, so the keys cannot be chosen freely.
#
# ## References
#
# - Lample, Sablayrolles, Ranzato, Denoyer and Jégou (2019),
#   [Large Memory Layers with Product Keys](https://arxiv.org/abs/1907.05242). The $k \times k$ search and its cost.
# - The library's search is `pkm_explore/memory/search.py`. Run `pkm.product_topk??` in a cell to read it.
#
# Next: [3. The layer](03-the-layer.ipynb), where your parts become a layer that runs a real model.
