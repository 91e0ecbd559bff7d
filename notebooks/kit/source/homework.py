# %% [markdown]
# # Homework: product-key memory
#
# The lessons built the layer. Here you extend it, bound its error, and work out how to edit it exactly.
#
# **Prerequisites.** Lessons 1 to 3. Question 3 draws on lesson 4, question 4 on lesson 7, and question 5 on lesson 8.
# The notation is the lessons'.
#
# **Time.** about 300 minutes
#
# | Question | Written | Code | Marks |
# | --- | --- | --- | --- |
# | 1. Keys in three parts | 10 | 10 | 20 |
# | 2. What the best $k$ leave out | 12 | 8 | 20 |
# | 3. Slots that lose | 8 | 10 | 18 |
# | 4. The smallest edit | 12 | 16 | 28 |
# | 5. An index that knows only distances | 8 | 6 | 14 |
# | All | 50 | 50 | 100 |
#
# **How to answer.** Write in the cells marked *Your answer*; formulas go between dollar signs. You may use the
# statement of an earlier part even if you have not proved it. Keep each function's name and arguments, and work in
# PyTorch. You may call anything in `pkm_explore.memory`. A function earns its marks if its check passes and it does
# what the question asks. Before you hand in this file, choose *Kernel → Restart Kernel and Run All Cells*, and save.

# %%
import torch

import pkm_explore as pkm
from pkm_explore.course import check

model = pkm.load("tiny", "cpu")

# %% [markdown]
# ## 1. Keys in three parts
#
# Why stop at halves? Cut the query in three, and give each part $n$ sub-keys. Each part gives $n$ scores, which we call
# $a$, $b$ and $c$. There are now $N = n^3$ slots, laid out in a cube. Slot $(i, j, l)$ has the number $i n^2 + j n + l$
# and the score $a_i + b_j + c_l$.
#
# ### 1a. Which triples can win? (6 marks)
#
# Sort each part's scores, best first. A slot then has three ranks $r, r', r''$, each counted from 1. Prove that the
# best $k$ slots can always be chosen from among those with $r\,r'\,r'' \le k$. Your proof must allow for ties. How many
# such triples of ranks are there for $k = 4$, if $n \ge 4$?

# %% [markdown] tags=["blank"]
# *Your answer.*

# %% [markdown] tags=["answer"]
# **Answer.** List all triples by falling score, and break ties in favour of the smaller $r + r' + r''$. The first $k$
# of this list are a set of $k$ best slots. Take any triple $(r, r', r'')$. Each other triple $(p, p', p'')$ with
# $p \le r$, $p' \le r'$ and $p'' \le r''$ scores at least as much, term by term, and has a smaller sum of ranks. So it
# comes earlier in the list. There are $r\,r'\,r'' - 1$ of them. A triple among the first $k$ has at most $k - 1$ before
# it, so $r\,r'\,r'' \le k$.
#
# For $k = 4$, the products 1, 2, 3 and 4 can be made in 1, 3, 3 and 6 ways. That is 13 triples, of the 64 in the cube.

# %% [markdown]
# ### 1b. Search the cube (10 marks)
#
# Find the best $k$ slots without scoring all $n^3$. The check counts the numbers that your function computes.


# %%
def triple_topk(a, b, c, k):
    """a, b, c (T, n), and 1 ≤ k ≤ n -> scores (T, k), best first, and their slot numbers (T, k)."""
    # SOLUTION
    n = a.shape[-1]
    # A winner's first two parts are among the best k pairs, so those pairs can act as one half of a second search.
    pair_scores, pairs = pkm.product_topk(a, b, k)
    best_c, thirds = c.topk(k)
    scores, cells = pkm.product_topk(pair_scores, best_c, k)
    return scores, pairs.gather(-1, cells // k) * n + thirds.gather(-1, cells % k)
    # END SOLUTION


check(triple_topk)

# %% [markdown]
# ### 1c. The saving and the price (4 marks)
#
# 1. For $N = 2^{18}$ and $d_q = 96$, count the multiply-adds that score all the sub-keys: with two parts, and with
#    three.
# 2. Suppose that no two slots tie. Prove that the second-best slot shares two of its three sub-keys with the best.

# %% [markdown] tags=["blank"]
# *Your answer.*

# %% [markdown] tags=["answer"]
# **Answer.**
#
# 1. With $P$ parts there are $P n$ sub-keys of width $d_q / P$, which cost $n\,d_q$. Two parts have $n = 512$ and cost
#    49,152. Three have $n = 64$ and cost 6,144, an eighth as much.
# 2. The best slot has the ranks $(1, 1, 1)$. By 1a with $k = 2$, the runner-up has a product of ranks of at most 2. So
#    two of its ranks are 1, and those two sub-keys are the winner's. The more parts, the more alike the slots that are
#    read together must be.

# %% [markdown]
# ## 2. What the best $k$ leave out
#
# Go back to two halves, and one head. Imagine a layer that takes a softmax over *all* $n^2$ slots. Call its weights
# $\pi_m$, and its output $y_\text{all} = \sum_m \pi_m V_m$. The real layer takes its softmax over only the set $S$ of
# the best $k$ slots, and gives the output $y$. The total weight that the imagined layer gives to those $k$ slots,
# $\mu = \sum_{m \in S} \pi_m$, is called the *captured mass*.
#
# ### 2a. The full softmax is a product (4 marks)
#
# Prove that slot $(i, j)$ has the weight $\pi_{in + j} = \operatorname{softmax}(a)_i \, \operatorname{softmax}(b)_j$.
# Does this make $y_\text{all}$ cheap to compute? Give a reason.

# %% [markdown] tags=["blank"]
# *Your answer.*

# %% [markdown] tags=["answer"]
# **Answer.** As $e^{a_i + b_j} = e^{a_i} e^{b_j}$, the normaliser splits into two sums of $n$ terms:
#
# $$\pi_{in + j} = \frac{e^{a_i} e^{b_j}}{\sum_{i'} \sum_{j'} e^{a_{i'}} e^{b_{j'}}}
# = \frac{e^{a_i}}{\sum_{i'} e^{a_{i'}}} \cdot \frac{e^{b_j}}{\sum_{j'} e^{b_{j'}}}.$$
#
# The output stays expensive. The values are $n^2$ unrelated vectors, each with a positive weight, so all must be read.

# %% [markdown]
# ### 2b. Measure it (8 marks)
#
# Compute $\mu$ without scoring all $n^2$ slots. Scores may be in the hundreds.


# %%
def captured_mass(a, b, k):
    """a, b (T, n) -> (T,), the share of a softmax over all n² slots that falls on the best k."""
    # SOLUTION
    log_weights, _ = pkm.product_topk(a.log_softmax(-1), b.log_softmax(-1), k)
    return log_weights.exp().sum(-1)
    # END SOLUTION


check(captured_mass)

# %% [markdown]
# Once it passes, this cell measures $\mu$ for each head of the shipped model.

# %%
if check(captured_mass):
    for head in range(model.config().heads):
        a, b = model.lookup("A lion is larger", head=head).sub_key_scores[:, None]
        print(f"head {head}: μ = {float(captured_mass(a, b, model.config().k)):.2f}")

# %% [markdown]
# ### 2c. Bound the error (8 marks)
#
# 1. Suppose that $\lVert V_m \rVert \le R$ for every slot. Prove that
#    $\lVert y_\text{all} - y \rVert \le 2 R\,(1 - \mu)$.
# 2. Give values for which the bound is met exactly.
# 3. A friend sees a head with $\mu$ far below 1, and says that the model would predict better with $y_\text{all}$. Does
#    that follow?

# %% [markdown] tags=["blank"]
# *Your answer.*

# %% [markdown] tags=["answer"]
# **Answer.**
#
# 1. If $S$ holds every slot, both sides are 0. Otherwise $\mu < 1$. The layer's weights are $w_m = \pi_m / \mu$, so
#    $y_\text{all} = \mu\,y + (1 - \mu)\,y_\text{rest}$, where
#    $y_\text{rest} = \sum_{m \notin S} \pi_m V_m / (1 - \mu)$. Hence $y_\text{all} - y = (1 - \mu)(y_\text{rest} - y)$.
#    Both $y$ and $y_\text{rest}$ are weighted means of values, so neither is longer than $R$, and the triangle
#    inequality gives the bound.
# 2. Take any $v$ of length $R$. Give every slot in $S$ the value $v$, and every other slot $-v$.
# 3. No. The model was trained with $y$, so $y$ is not an approximation to something better: the rest of the network has
#    learned to expect it. Slots outside $S$ got no gradient from this input. Only measuring the loss could settle it.

# %% [markdown]
# ## 3. Slots that lose
#
# ### 3a. How near did it come? (10 marks)
#
# The search finds the winners, but does not say how close any other slot came. A slot's *place* is 1 plus the number of
# slots with a strictly higher score. Find the place of a given slot in $O(n \log n)$ steps. The scores are whole
# numbers here, so that rounding cannot create or hide a tie.


# %%
def slot_place(a, b, slot):
    """a, b (n,) integer tensors, and a slot number -> its place among all n² slots, as an int. The best has place 1."""
    # SOLUTION
    n = len(a)
    score = a[slot // n] + b[slot % n]
    not_higher = torch.searchsorted(b.sort().values, score - a, right=True)  # for each row, a count of columns
    return 1 + int((n - not_higher).sum())
    # END SOLUTION


check(slot_place)

# %% [markdown]
# In the shipped model, "larger" reads slot 1635, which promotes "than". How near do other words come to reading it?

# %%
if check(slot_place):
    for word in ("larger", "greater", "smaller", "yellow"):
        heads = [model.lookup(f"A lion is {word}", head=head).sub_key_scores for head in range(model.config().heads)]
        places = [slot_place(*(scores * 10_000).round().long(), 1635) for scores in heads]
        print(f"{word:>8}: its place in each head is {places}")

# %% [markdown]
# ### 3b. Slots that can never come first (8 marks)
#
# 1. Suppose that the sub-key $A_i$ is a weighted mean of the other rows of $A$, with weights that are not negative and
#    sum to 1. Prove that no query makes a slot of row $i$ the only best slot.
# 2. Suppose instead that the rows of $A$ are distinct and have length 1, and likewise those of $B$. Prove that every
#    slot is the only best slot for some query.
# 3. Why can a memory with such unit sub-keys still have dead slots?

# %% [markdown] tags=["blank"]
# *Your answer.*

# %% [markdown] tags=["answer"]
# **Answer.**
#
# 1. Let $A_i = \sum_{i' \ne i} \lambda_{i'} A_{i'}$. For any query, $a_i = \sum_{i' \ne i} \lambda_{i'} a_{i'}$, and a
#    weighted mean is at most its largest term. So some row $i' \ne i$ has $a_{i'} \ge a_i$, and slot $(i', j)$ matches
#    or beats slot $(i, j)$ for every $j$.
# 2. For slot $(i, j)$ choose $q_a = A_i$ and $q_b = B_j$. Then $a_i = 1$, while for every other row
#    $a_{i'} = 1 - \tfrac12 \lVert A_{i'} - A_i \rVert^2 < 1$. The same holds for $b$. So this slot scores 2, and every
#    other scores less.
# 3. Such a query exists, but the network need never make it. Real queries may crowd into a narrow cone, or their halves
#    may be so correlated that some rows never meet some columns.

# %% [markdown]
# ## 4. The smallest edit
#
# In this question the keys stay fixed, and the $H$ heads are summed. For one token, let $u_m$ be the total weight that
# the heads give to slot $m$. It is zero if no head reads that slot. The token's output is then $y = \sum_m u_m V_m$.
#
# We want to change that output to exactly $y + \delta$, for a given vector $\delta$. To do so we add a matrix $\Delta$,
# the *edit*, to the table $V$. The size of an edit is the sum of its squared entries,
# $\lVert \Delta \rVert^2 = \sum_m \lVert \Delta_m \rVert^2$.
#
# ### 4a. Derive it (7 marks)
#
# 1. Find the smallest $\Delta$ that does so, and prove that every other is larger.
# 2. Another token has the weights $u'$. How far does its output move? When does it not move at all?

# %% [markdown] tags=["blank"]
# *Your answer.*

# %% [markdown] tags=["answer"]
# **Answer.**
#
# 1. Take $\Delta_m = u_m \delta / \lVert u \rVert^2$, for which $\sum_m u_m \Delta_m = \delta$. Any other edit that
#    works is $\Delta + D$ with $\sum_m u_m D_m = 0$. Then
#    $\sum_m \Delta_m \cdot D_m = \delta \cdot \sum_m u_m D_m / \lVert u \rVert^2 = 0$, so
#    $\lVert \Delta + D \rVert^2 = \lVert \Delta \rVert^2 + \lVert D \rVert^2$. That is larger unless $D = 0$.
# 2. It moves by $\sum_m u'_m \Delta_m = \dfrac{u \cdot u'}{\lVert u \rVert^2}\,\delta$. No weight is negative, so for
#    $\delta \ne 0$ this is zero exactly when the two tokens read no slot in common.

# %% [markdown]
# ### 4b. Make it (8 marks)
#
# Compute the edit of 4a from one token's reads.


# %%
def smallest_edit(slots, weights, change, table_rows):
    """One token's slots and weights (H, k), and change (d,) -> the edit (table_rows, d) to add to the values."""
    # SOLUTION
    reads = torch.zeros(table_rows).index_add(0, slots.flatten(), weights.flatten())
    return torch.outer(reads, change) / reads.square().sum()
    # END SOLUTION


check(smallest_edit)

# %% [markdown]
# ### 4c. Guard the neighbours (8 marks)
#
# Now there are $T$ tokens. Find the smallest edit that moves the output of token 0 by $\delta$, and leaves the outputs
# of all the others exactly as they were. We say that the other tokens are *kept*, or *guarded*. You may assume that the
# $T$ vectors $u$ are linearly independent.
#
# If you use `torch.linalg.lstsq`, here or in 4b, pass it `driver="gelsd"`. Its default driver can give wrong results
# when a matrix has a column of zeros.


# %%
def guarded_edit(slots, weights, change, table_rows):
    """slots and weights (T, H, k), and change (d,) -> the edit (table_rows, d) to add to the values."""
    # SOLUTION
    reads = torch.zeros(len(slots), table_rows).scatter_add(1, slots.flatten(1), weights.flatten(1))
    changes = torch.zeros(len(slots), len(change))
    changes[0] = change
    return reads.T @ torch.linalg.solve(reads @ reads.T, changes)
    # END SOLUTION


check(guarded_edit)

# %% [markdown]
# Once both pass, this cell edits the shipped model's values for the last token of the first prompt. The guarded edit is
# told to keep the second prompt, and knows nothing of the other two.

# %%
if check(smallest_edit) and check(guarded_edit):
    prompts = ["A lion is larger", "The town grew larger", "Mars is a little larger", "She sailed to New"]
    traces = [model.trace(prompt) for prompt in prompts]
    slots = torch.stack([trace.slots[-1] for trace in traces])
    weights = torch.stack([trace.weights[-1] for trace in traces])
    change, table_rows = torch.ones(1), model.config().slots  # each column is edited alike, so one is enough
    edits = {
        "smallest": smallest_edit(slots[0], weights[0], change, table_rows),
        "guarded": guarded_edit(slots[:2], weights[:2], change, table_rows),
    }
    for name, edit in edits.items():
        print(f"The {name} edit has the size {float(edit.square().sum()):.2f}. Outputs move by:")
        for prompt, moved in zip(prompts, (weights * edit[slots, 0]).sum((1, 2)), strict=True):
            print(f"  {round(float(moved), 2) + 0:5.2f} δ  {prompt}")

# %% [markdown]
# ### 4d. What a guard costs (5 marks)
#
# 1. Can the guarded edit ever be smaller than the unguarded one? What happens to its size as a kept token's weights
#    $u'$ approach $u$? Give reasons.
# 2. The guard leaves the memory's output unchanged at the last token of a kept prompt. The model's prediction for that
#    prompt may change all the same. How?

# %% [markdown] tags=["blank"]
# *Your answer.*

# %% [markdown] tags=["answer"]
# **Answer.**
#
# 1. No: it is one of the edits among which the unguarded one is smallest. Subtracting the two conditions gives
#    $\sum_m (u_m - u'_m) \Delta_m = \delta$, so by 4a
#    $\lVert \Delta \rVert^2 \ge \lVert \delta \rVert^2 / \lVert u - u' \rVert^2$. The size grows without bound. Tokens
#    that read alike cannot be told apart by their values.
# 2. The prompt's earlier tokens are not guarded, and may read edited rows. Attention in a later layer then carries
#    their changed states to the last token.

# %% [markdown]
# ## 5. An index that knows only distances
#
# Unlimiformer wants the encoder states $e_t$ with the largest inner product $q \cdot e_t$. Suppose that your index can
# only find the stored vectors *nearest* to a query, by Euclidean distance.
#
# ### 5a. One more coordinate (8 marks)
#
# 1. Give a query and two states for which the nearer state has the smaller inner product.
# 2. Append a 0 to every query, and one number $g_t$ to each state. Choose the $g_t$, without knowing the queries, so
#    that nearest first is always the same order as largest inner product first. Prove that it is.
# 3. Why not simply scale every state to length 1?

# %% [markdown] tags=["blank"]
# *Your answer.*

# %% [markdown] tags=["answer"]
# **Answer.**
#
# 1. In one dimension take $q = 1$, $e_1 = 1$ and $e_2 = 3$. The first is nearer, but the inner products are 1 and 3.
# 2. Let $M = \max_t \lVert e_t \rVert$ and $g_t = \sqrt{M^2 - \lVert e_t \rVert^2}$. The squared distance is then
#    $\lVert q - e_t \rVert^2 + g_t^2 = \lVert q \rVert^2 + M^2 - 2\,q \cdot e_t$. The first two terms are the same for
#    every state, so the distance falls exactly as the inner product rises.
# 3. That ranks by angle and forgets length, which attention does not. With $q = (1, 0)$ it puts $(1, 0)$ before
#    $(3, 3)$, whose inner product is three times as large.

# %% [markdown]
# ### 5b. Lift the states (6 marks)
#
# Append your $g_t$ of 5a to each state.


# %%
def lifted_states(states):
    """states (ℓ, d) -> (ℓ, d + 1), to be searched by distance with queries that end in a 0."""
    # SOLUTION
    squares = states.square().sum(-1, keepdim=True)
    return torch.cat([states, (squares.max() - squares).sqrt()], dim=-1)
    # END SOLUTION


check(lifted_states)

# %% [markdown]
# ## Before you hand in

# %%
for function in (triple_topk, captured_mass, slot_place, smallest_edit, guarded_edit, lifted_states):
    print(f"{function.__name__:<14} {check(function).status}")
