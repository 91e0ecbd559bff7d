# %% [markdown]
# # 9. Lean attention
#
# Attention has four weight matrices: for the queries, the keys, the values and the output. *Lean attention* simply
# deletes one or two of them. You will work out when that loses nothing, and when it does lose something. Then you will
# try a variant that adds a new matrix, to mix the tokens' positions.
#
# **Goals.**
#
# - See that deleting a matrix is the same as fixing it at the identity, and say what that gives up.
# - Write two lean kinds of attention, and keep a language model from seeing the future.
# - Prove that giving each head a small matrix of its own, for its keys or values, gains nothing.
# - Find the length of input at which mixing positions stops being cheap.
#
# **Prerequisites.** Multi-head attention and matrix products. It helps to have moved a query in
# [lesson 8](08-unlimiformer.ipynb).
#
# **Time.** about 60 minutes

# %%
import ipywidgets as widgets
import torch
import torch.nn.functional as F

import pkm_explore as pkm
from pkm_explore import results
from pkm_explore.attention import KINDS, LeanAttention
from pkm_explore.attention.lean_cost import attention_cost
from pkm_explore.course import check, exploration, figure, predictions
from pkm_explore.course.figures.lean_heads import matrix_panels, slicing_picture
from pkm_explore.views.canvas import BLUE, GREEN, GREY, ORANGE
from pkm_explore.views.lean import lean_view

# %% [markdown]
# ## A slice in place of a matrix
#
# A layer of width $d$ has $H$ heads, each of width $d_h = d / H$. To make the queries, the keys or the values, it
# multiplies a token's vector by a $d \times d$ matrix, called a **projection**. Each head gets $d_h$ entries of the
# result, so each head owns $d_h$ rows of the matrix.
#
# Now cut the token's vector itself into $H$ equal pieces. We call piece $h$ the **slice** of head $h$. The picture
# shows what head 1 gets under three choices of projection. Blue marks the entries of the input that can reach it.

# %%
slicing_picture()

# %% [markdown]
# Write $W_Q^h$, $W_K^h$ and $W_V^h$ for head $h$'s rows of the three projections. The output matrix $W_O$ combines the
# heads' results, so there a head owns $d_h$ *columns*, which we call $W_O^h$. Let $w^h_{t t'}$ be the weight that token
# $t$ gives to token $t'$ in head $h$. Leaving out the biases, standard attention gives token $t$ the output
#
# $$y_t = \sum_h W_O^h \sum_{t'} w^h_{t t'} \, W_V^h x_{t'}, \qquad
# w^h_{t t'} = \operatorname{softmax}_{t'} \frac{(W_Q^h x_t) \cdot (W_K^h x_{t'})}{\sqrt{d_h}}.$$
#
# Now let $W_V$ be the identity matrix $I$, and write $I^h$ for head $h$'s rows of it. Then $I^h x$ is simply slice $h$
# of $x$. Taking a slice needs no weights and no multiplications, so the matrix is gone. We can do the same to $W_K$.
# Hosseini and Hosseini (2024) give the results these names:
#
# | Kind | Queries | Keys | Values | Matrices left |
# | :-- | :-- | :-- | :-- | --: |
# | standard | $W_Q^h x$ | $W_K^h x$ | $W_V^h x$ | 4 |
# | optimised | $W_Q^h x$ | $W_K^h x$ | $I^h x$ | 3 |
# | efficient | $W_Q^h x$ | $I^h x$ | $I^h x$ | 2 |
#
# So efficient attention is standard attention with two matrices frozen at the identity. Let us make sure.

# %%
torch.manual_seed(0)
d, H, length = 32, 4, 12
x = torch.randn(1, length, d)
efficient, standard = LeanAttention(d, H, "efficient"), LeanAttention(d, H, "standard")

standard.query, standard.output = efficient.query, efficient.output
for projection in (standard.key, standard.value):
    projection.load_state_dict({"weight": torch.eye(d), "bias": torch.zeros(d)})

print(f"largest difference: {(standard(x) - efficient(x)).abs().max():.0e}")
print("parameters:", *(f"{sum(p.numel() for p in layer.parameters()):,}" for layer in (standard, efficient)))

# %% [markdown]
# ### Exercise 9.1: efficient attention
#
# Write efficient attention for one sequence. Use no biases, and let every token see every other. The tokens are the
# rows of `x`, so to multiply them all by a matrix $W$, write `x @ W.T`. *15 minutes.*
#
# <details><summary>Hint 1</summary>
#
# `x.view(length, H, d_h).transpose(0, 1)` has the shape (H, length, d_h), and is both the keys and the values. Cut the
# queries in the same way.
#
# </details>
# <details><summary>Hint 2</summary>
#
# The scores have the shape (H, length, length), and the softmax runs over the last axis. Transpose back before you join
# the heads.
#
# </details>


# %%
def efficient_attention(x, W_Q, W_O, H):
    """x: (length, d). W_Q, W_O: (d, d). Returns (length, d)."""
    # SOLUTION
    length, d = x.shape
    d_h = d // H
    queries = (x @ W_Q.T).view(length, H, d_h).transpose(0, 1)
    slices = x.view(length, H, d_h).transpose(0, 1)
    weights = (queries @ slices.transpose(1, 2) / d_h**0.5).softmax(-1)
    heads = weights @ slices
    return heads.transpose(0, 1).reshape(length, d) @ W_O.T
    # END SOLUTION


check(efficient_attention)

# %% [markdown]
# ## What does slicing give up?
#
# The argument for dropping $W_V$ is that multiplying by two matrices in a row is the same as multiplying by one. In the
# formula for $y_t$, the weights $w$ are plain numbers. So we can take $W_V^h$ out of the inner sum, and it lands next
# to $W_O^h$:
#
# $$y_t = \sum_h C^h \sum_{t'} w^h_{t t'} \, x_{t'}, \qquad C^h = W_O^h W_V^h.$$
#
# So only the product $C^h$ matters. It is a $d \times d$ matrix. Its columns stand for the entries of the input that
# the head reads, and its rows for the entries of the output that the head writes.
#
# In optimised attention, $C^h = W_O^h I^h$. This matrix can hold any numbers in the $d_h$ columns of the head's own
# slice, but it is zero in all the other columns. So the closest that an optimised head can come to a standard head is
# to copy those $d_h$ columns and lose the rest. We measure how much it keeps by the sum of the squared entries, as a
# share of that sum for the whole of $C^h$.


# %%
def copying_matrix(layer, h):
    """C for head h of a standard layer, and the nearest C that an optimised head can have."""
    d_h = layer.dim // layer.heads
    own = torch.arange(layer.dim) // d_h == h
    C = (layer.output.weight[:, own] @ layer.value.weight[own]).detach()
    return C, C * own


def share_kept(layer, h):
    C, nearest = copying_matrix(layer, h)
    return float(nearest.square().sum() / C.square().sum())


def draw_head(heads):
    torch.manual_seed(0)
    layer = LeanAttention(32, heads)
    panels = dict(zip(["a standard head", "the nearest optimised head"], copying_matrix(layer, 0), strict=True))
    title = f"H = {heads}: slicing keeps {share_kept(layer, 0):.0%} of head 0's C"
    return matrix_panels(title, panels, x="entry of the input", y="entry of the output")


# %%
exploration(draw_head, predictions.EXACT_COPY, heads=widgets.SelectionSlider(options=[1, 2, 4, 8, 16], value=4))

# %%
counts = [1, 2, 4, 8, 16]
trained = [block.attention for block in pkm.load("tiny", device="cpu").network.blocks]
groups = {"untrained heads": [LeanAttention(64, heads) for heads in counts], "the trained heads of tiny": trained}

kept = figure("How much of a standard head lies in its own slice?", "heads, H", "share of C kept")
kept.add_scatter(x=counts, y=[1 / heads for heads in counts], mode="lines", name="1 / H", line_color=GREY)
for (name, layers), colour, symbol in zip(groups.items(), (BLUE, ORANGE), ("circle", "x-thin-open"), strict=True):
    heads, shares = zip(*[(one.heads, share_kept(one, h)) for one in layers for h in range(one.heads)], strict=True)
    kept.add_scatter(
        x=heads, y=shares, mode="markers", name=name, marker={"color": colour, "symbol": symbol, "size": 9}
    )
kept.update_xaxes(type="log", tickvals=counts).update_yaxes(tickformat=".0%", range=[0, 1.05])

# %% [markdown]
# Only about $1 / H$ of the matrix is kept. That is true of trained heads too, since nothing in training made them
# prefer their own slice. So you cannot just delete $W_V$ from a trained model. The same goes for $W_K$, because the
# scores depend only on the product $(W_Q^h)^\top W_K^h$, just as the output depends only on $C^h$.
#
# Why, then, might a lean model work at all? It is trained in its lean form from the start. So the earlier layers can
# learn to put what each head needs into that head's slice. The next exercise shows that, for a single layer, this can
# make up for the missing matrix completely.
#
# ### Exercise 9.2: let the layer below do it
#
# A standard layer has the matrices $W_Q$, $W_K$ and $W_V$, and gets the input $x$. Suppose that the layer before it
# could be changed to give $x' = W_V x$ instead. The slices of $x'$ are exactly the values that the standard layer
# computed, so an optimised layer would now have the right values.
#
# But its queries and keys would be made from $x'$ too. Find the matrices $W_Q'$ and $W_K'$ that give the same queries
# and keys from $x'$ as the standard layer got from $x$. You may assume that $W_V$ has an inverse. *10 minutes.*
#
# <details><summary>Hint</summary>
#
# You need $W_Q' x' = W_Q x$ for every $x$. Put in $x' = W_V x$ and solve. `torch.linalg.inv` inverts a matrix.
#
# </details>


# %%
def change_basis(W_Q, W_K, W_V):
    """All three are (d, d). Returns the optimised layer's two matrices, for queries and for keys."""
    # SOLUTION
    undo = torch.linalg.inv(W_V)
    return W_Q @ undo, W_K @ undo
    # END SOLUTION


check(change_basis)

# %% [markdown]
# **On paper.** Does that prove that a whole transformer with optimised attention can compute whatever a standard one
# can? And could the same trick remove $W_K$ as well?
#
# <details><summary>Answer</summary>
#
# No to both. In a transformer, every layer reads and adds to the same running vector for each token. Each layer has a
# different $W_V$, and that one vector cannot be rearranged to suit them all.
#
# Within one layer, we can hand over $W_V x$, which makes the slices the right values. Or we can hand over $W_K x$,
# which makes them the right keys. In general we cannot do both, because an efficient head uses the same slice as its
# key and as its value. Only an experiment can tell how much these limits cost.
#
# </details>
#
# ## Super attention mixes positions
#
# Every matrix so far has combined the *entries* of one token's vector. **Super attention** is efficient attention with
# one more matrix, which combines the vectors at different *positions*. We call it the **mix**, $M$. For sequences of
# $\ell$ tokens it has the shape $\ell \times \ell$, and all the heads share it. It makes the values, and attention then
# blends those as usual:
#
# $$v_t = \sum_{t'} M_{t t'} \, x_{t'} + \beta_t.$$
#
# Each position has one bias $\beta_t$, a single number that is added to all its entries. Attention's weights depend on
# what the tokens are. $M$ does not: it is learned in training, and then depends only on where the tokens are. Its size
# also means that the layer can never read more than $\ell$ tokens.
#
# There is a trap here. A language model predicts the next token, so it must not see later tokens. A layer that obeys
# this rule is called *causal*. Attention obeys it by a *causal mask*, which sets the weights of later tokens to zero.
# But the mix comes *before* the mask, so it can copy a later token into an earlier value.
#
# To test for that, we change each input token a little, one at a time, and record which outputs move. Both layers below
# have a causal mask.


# %%
@torch.no_grad()
def influence(layer):
    """(output position, input position): how far each output moves when each input is nudged."""
    nudged = x + torch.eye(length)[:, :, None] * torch.randn(d)  # a copy of the sequence for each position
    return (layer(nudged) - layer(x)).norm(dim=-1).T


layer = LeanAttention(d, H, "super", max_length=length, causal=True)
torch.nn.init.normal_(layer.mix.weight, std=0.3)
safe = influence(layer)
layer.mix.causal = False
leaky = influence(layer)

print(f"largest influence of a later token: {leaky.triu(1).max():.2f} against {safe.triu(1).max():.2f}")
panels = {"mixed by the whole of M": leaky, "mixed by its lower triangle": safe}
matrix_panels("Who influences whom?", panels, x="input position", y="output position", signed=False)

# %% [markdown]
# Colour above the diagonal means that an output depends on a later input. Such a model would reach a wonderful training
# loss by peeking at the answer. It would then fail to write a sentence, when there is no later token to peek at. So a
# causal layer must use only the lower triangle of $M$, including the diagonal.
#
# ### Exercise 9.3: the causal mix
#
# Write the values $v_t$ of a causal layer. The input may be shorter than $\ell$. Then use the first rows and columns of
# $M$, and the first biases. *10 minutes.*
#
# <details><summary>Hint</summary>
#
# $M$ multiplies from the left, as it combines rows. `tril` keeps a lower triangle. The bias needs the shape (T, 1).
#
# </details>


# %%
def mix_positions(x, M, beta):
    """x: (T, d), with T <= length. M: (length, length). beta: (length,). Returns the values: (T, d)."""
    # SOLUTION
    T = len(x)
    return M[:T, :T].tril() @ x + beta[:T, None]
    # END SOLUTION


check(mix_positions)

# %% [markdown]
# ### What the mix can learn
#
# Here is a task that suits the mix: at every position, output the token from two places back. The tokens are random
# vectors, so the only way to find the right one is by its position. We try standard, efficient and super attention,
# none of which is told the positions.
#
# For comparison, we also try standard attention with *rotary positions*. This common method rotates each query and key
# by an angle that grows with its position, so that a score can depend on how far apart two tokens are. Which of the
# four will learn the task?


# %%
def learn_to_look_back(kind, rotary=False):
    torch.manual_seed(0)
    layer = LeanAttention(d, 2, kind, max_length=length, causal=True, rotary=rotary)
    optimizer, losses = torch.optim.Adam(layer.parameters(), lr=0.02), []
    for _ in range(250):
        tokens = torch.randn(32, length, d)
        loss = F.mse_loss(layer(tokens)[:, 2:], tokens[:, :-2])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return layer, losses


runs = {kind: learn_to_look_back(kind) for kind in ("standard", "efficient", "super")}
runs["standard, with rotary positions"] = learn_to_look_back("standard", rotary=True)

curves = figure("Copy the token from two places back (one run each)", "step", "mean squared error")
for (name, (_, losses)), colour in zip(runs.items(), (BLUE, ORANGE, GREEN, GREY), strict=True):
    curves.add_scatter(y=losses, name=name, line_color=colour)
curves

# %% [markdown]
# Without positions, attention cannot tell which token is two places back. So standard and efficient attention get
# stuck, and their curves almost coincide. Super attention solves the task. But so does standard attention with rotary
# positions. The mix helped by giving the layer a sense of position, and there are other ways to get one.
#
# You might expect $M$ to have learned a plain shift by two. Look:

# %%
shift = torch.ones(length - 2).diag(-2)
panels = {"a shift by two": shift, "the learned M": runs["super"][0].mix.dense()}
matrix_panels("What the mix learned", panels, x="input position", y="position of the value")

# %% [markdown]
# **On paper.** The blue stripe is the shift that we expected. But beside it is an orange stripe of negative numbers,
# and both stripes grow stronger along the sequence. Why?
#
# <details><summary>Answer</summary>
#
# The values still have to pass through attention. Attention cannot tell the positions apart, so it gives all the tokens
# so far about the same weight. If we count positions from 1, token $t$ gets the mean $\frac{1}{t}(v_1 + \dots + v_t)$.
#
# Now let $v_t = t \, x_{t-2} - (t - 1) \, x_{t-3}$, which has both stripes. In the sum, the negative term of each value
# cancels the positive term of the value before it. Only $t \, x_{t-2}$ is left, so the mean is $x_{t-2}$, as the task
# asks. The mix has learned to undo attention's averaging. (Its numbers differ from these by a common factor, which
# $W_O$ makes up for.)
#
# </details>
#
# ## Block-diagonal heads
#
# The middle projection in this lesson's first picture looks like a good compromise. Each head sees only its own slice,
# but multiplies that slice by a small learned matrix $D^h$, of the shape $d_h \times d_h$. The whole projection then
# consists of $H$ such blocks along its diagonal, so it is called **block-diagonal**. It has $d^2 / H$ weights in place
# of $d^2$.
#
# For keys and values, though, the blocks gain nothing over plain slices. A value's block can be multiplied into the
# output matrix in advance. We say that it *folds* into that matrix. A key's block can be moved across the dot product,
# as in lesson 8, and folds into the query's matrix:
#
# $$W_O^h (D_V^h I^h x) = (W_O^h D_V^h) \, I^h x, \qquad
# q \cdot (D_K^h I^h x) = \big( (D_K^h)^\top q \big) \cdot I^h x.$$
#
# The next cell tries the first of these on real layers. The value's bias can be folded into the output's bias in the
# same way, because attention's weights sum to 1.

# %%
blocked = LeanAttention(d, H, "block_diagonal", blocks=["value"])
optimised = LeanAttention(d, H, "optimised")

optimised.query, optimised.key = blocked.query, blocked.key
folded = {"weight": blocked.output.weight @ blocked.value.dense(), "bias": blocked.output(blocked.value.bias)}
optimised.output.load_state_dict(folded)
print(f"largest difference: {(blocked(x) - optimised(x)).abs().max():.0e}")

# %% [markdown]
# ### Exercise 9.4: fold all three
#
# In the library's kind `block_diagonal`, the projections for queries, keys and values are all block-diagonal. Show that
# this is a special case of efficient attention: find the $W_Q$ and $W_O$ of an efficient layer that gives the same
# outputs. There are no biases. *10 minutes.*
#
# <details><summary>Hint</summary>
#
# `torch.block_diag(*blocks)` turns the $H$ blocks into one matrix of the shape (d, d). Head $h$'s query is
# $q = D_Q^h I^h x$. Put that into the second formula above to find the new $W_Q$. The first formula gives the new
# $W_O$.
#
# </details>


# %%
def fold_blocks(D_Q, D_K, D_V, W_O):
    """D_Q, D_K, D_V: (H, d_h, d_h). W_O: (d, d). Returns the efficient layer's W_Q and W_O, each (d, d)."""
    # SOLUTION
    query, key, value = (torch.block_diag(*blocks) for blocks in (D_Q, D_K, D_V))
    return key.T @ query, W_O @ value
    # END SOLUTION


check(fold_blocks)

# %% [markdown]
# The $W_Q$ that you found is itself block-diagonal, while an efficient layer may use any $W_Q$. So with several heads,
# this kind can compute strictly *less* than efficient attention. Even its queries see only the head's own slice.
#
# There are two cautions. First, two layers that can compute the same functions may still train differently. Second,
# rotary positions rotate a key after its block has been applied. The rotation stands between the block and the dot
# product, so with rotary positions the key's block no longer folds.
#
# ## What it all costs
#
# A full projection has $d^2$ weights, and takes $\ell d^2$ multiplications for a sequence of $\ell$ tokens. In every
# kind of attention, the scores and the weighted sums together take $2 \ell^2 d$ multiplications. The mix has $\ell^2$
# weights, and takes $\ell^2 d$ multiplications.
#
# **On paper.** Compared with standard attention, super attention drops two projections and adds the mix. Ignore the
# biases. From what length $\ell$ on does it have more weights than standard attention? From what length on does it need
# more multiplications? Check your answers with the sliders below.
#
# <details><summary>Answer</summary>
#
# It has more weights when $\ell^2 > 2 d^2$, that is, beyond $\ell = \sqrt{2} \, d$. It needs more multiplications when
# $\ell^2 d > 2 \ell d^2$, that is, beyond $\ell = 2d$. So super attention is cheap only while the sequence is not much
# longer than the layer is wide.
#
# </details>

# %%
lean_view(dim=128, heads=4, length=64)

# %%
lengths = (64, 256, 4096)
print("Multiplications against standard attention, at width 128 with 4 heads")
print(f"{'length':>15}", *(f"{at:>6,}" for at in lengths))
for kind in KINDS:
    shares = [attention_cost(kind, 128, 4, at)[1] / attention_cost("standard", 128, 4, at)[1] for at in lengths]
    print(f"{kind:>15}", *(f"{share:>6.0%}" for share in shares))

# %% [markdown]
# On long sequences, the terms with $\ell^2$ are far larger than the cost of the projections, so dropping projections
# saves almost nothing. Lean attention makes a model smaller, and makes it quicker on short inputs. To be quicker on
# long inputs, you need to attend to fewer tokens, as in lesson 8.
#
# ## Does it learn as well?
#
# Algebra tells us what a layer can compute, but not what it will learn. In this stored experiment, the same small
# language model is trained with each of the five kinds of attention. The left panel shows perplexity, which measures
# how unsure a model is about the next token, so lower is better. The error bars show how much it varies between random
# seeds. A gap that is smaller than the bars tells you nothing.

# %%
results.plot("lean_attention")

# %% [markdown]
# Against standard attention, the perplexity is 3%<!-- lean_attention.optimised --> higher with optimised attention, and
# 4%<!-- lean_attention.block_diagonal --> higher with block-diagonal attention. That is not much more than the error
# bars. It is 10%<!-- lean_attention.efficient --> higher with efficient attention, and 22%<!-- lean_attention.super -->
# higher with super attention. Hosseini and Hosseini found no such loss. But their tasks were classification, and ours
# is a small language model with a short training.
#
# The middle panel shows that no whole model is clearly faster. The right panel times a single layer of width 128. Super
# attention stops being quicker than standard attention at a length of 256, just as our count of multiplications
# predicted.
#
# To try a kind on your own text: `pkm-explore train my-text.txt --out my-model --attention super`.
#
# ## Recap
#
# - Taking a slice is the same as projecting by the identity. Optimised attention does so for its values, and efficient
#   attention for its keys too.
# - With one head, that loses nothing. With several, each head sees only its own slice, and the earlier layers must
#   learn to put the right things there.
# - Super attention adds a learned mix of positions. In a causal model, only the mix's lower triangle may be used. The
#   mix limits the length, and beyond about $\ell = 2d$ it costs more than it saves.
# - Block-diagonal projections for keys and values fold into the other matrices, so they can compute nothing that slices
#   cannot.
#
# Lessons 2, 8 and 9 have all used one method. Rearrange a computation until its expensive part is no longer needed.
# Check against the plain version that the result is the same. Where it is not the same, measure the difference.
#
# ## References
#
# - Hosseini and Hosseini (2024), [You Need to Pay Better Attention: Rethinking the Mathematics of Attention
#   Mechanism](https://arxiv.org/abs/2403.01643v2).
# - Vaswani et al. (2017), [Attention Is All You Need](https://arxiv.org/abs/1706.03762).
#
# Next: [10. Where a fact lives](10-where-a-fact-lives.ipynb), where you return to memory layers, and find one fact
# inside a model.
