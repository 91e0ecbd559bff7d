# %% [markdown]
# # 9. Lean attention
#
# Attention has four weight matrices, and lean attention simply deletes one or two of them. You will work out which
# deletions are free, which cost something, and what a matrix that mixes positions buys back.
#
# **Goals.**
#
# - See that slicing the input into heads is a projection by the identity, and say what that gives up.
# - Write efficient attention and super attention's mix, and keep the mix from seeing the future.
# - Prove that block-diagonal heads add nothing to slicing.
# - Find the length at which super attention stops being cheap.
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
from pkm_explore.course import Prediction, check, exploration, figure
from pkm_explore.course.figures.lean_heads import matrix_panels, slicing_picture
from pkm_explore.views.canvas import BLUE, GREEN, GREY, ORANGE, PINK
from pkm_explore.views.lean import lean_view

# %% [markdown]
# ## Slicing is the identity
#
# A layer of width $d$ has $H$ heads of width $d_h = d / H$. Each projection is one $d \times d$ matrix, of which every
# head owns $d_h$ rows. The picture follows the second head through three choices of that matrix. Blue marks the entries
# of the input that it can see.

# %%
slicing_picture()

# %% [markdown]
# Write $W^h$ for head $h$'s rows of a projection, and $W_O^h$ for its $d_h$ *columns* of the output matrix. Leaving out
# the biases, standard attention gives token $t$ the output
#
# $$y_t = \sum_h W_O^h \sum_{t'} w^h_{t t'} \, W_V^h x_{t'}, \qquad
# w^h_{t t'} = \operatorname{softmax}_{t'} \frac{(W_Q^h x_t) \cdot (W_K^h x_{t'})}{\sqrt{d_h}}.$$
#
# Now let $W_V$ be the identity. Head $h$'s rows of it, $I^h$, just pick out the $h$-th slice of $x$, which takes no
# weights and no multiplications. Hosseini and Hosseini (2024) name the results:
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
# Write it for one sequence, with no biases and no mask. The tokens are the rows of `x`, so $W x_t$ for all of them is
# `x @ W.T`. *15 minutes.*
#
# <details><summary>Hint</summary>
#
# `x.view(length, H, d_h).transpose(0, 1)` has the shape (H, length, d_h), and is both the keys and the values. Cut the
# queries in the same way.
#
# </details>
# <details><summary>Another hint</summary>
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
# The case for dropping $W_V$ is that two linear maps in a row are one linear map. The weights $w$ are plain numbers, so
# $W_V^h$ moves out of the sum and meets $W_O^h$:
#
# $$y_t = \sum_h C^h \sum_{t'} w^h_{t t'} \, x_{t'}, \qquad C^h = W_O^h W_V^h.$$
#
# Only the product $C^h$ matters: a $d \times d$ matrix that says what the head copies from where. An optimised head has
# $C^h = W_O^h I^h$. That can be anything in the head's own $d_h$ columns, and is zero in all the others. How close can
# it come to a given standard head? We measure by the share of the squared entries of $C^h$ that it can keep.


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
    title = f"H = {heads}: slicing keeps {share_kept(layer, 0):.0%} of the first head's C"
    return matrix_panels(title, panels, x="entry of the input", y="entry of the output")


# %%
exploration(
    draw_head,
    Prediction(
        "For which numbers of heads can an optimised layer copy any standard layer exactly, on the same input?",
        ["For any number: two linear maps in a row are one", "Only for one head", "For none"],
        "Only for one head",
        "One head's slice is the whole input. With more, a standard head may read any directions that it likes, and an "
        "optimised head only its own slice.",
    ),
    heads=widgets.SelectionSlider(options=[1, 2, 4, 8, 16], value=4),
)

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
# About $1 / H$ survives, in trained heads too: nothing told them to prefer their own slice. So you cannot just delete
# $W_V$ from a trained model. The keys tell the same story, with $(W_Q^h)^\top W_K^h$ in the place of $C^h$.
#
# Why, then, might a lean model work at all? Because it is trained that way from the start, and the layers below can
# learn to put what a head needs into that head's slice. For one layer this can be made exact.
#
# ### Exercise 9.2: let the layer below do it
#
# Suppose the layer below hands over $x' = W_V x$ in place of $x$, and $W_V$ is invertible. The slices of $x'$ are just
# the values that the standard layer had. Find the $W_Q'$ and $W_K'$ with which an *optimised* layer on $x'$ gives
# exactly what the *standard* layer gave on $x$. *10 minutes.*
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
# **On paper.** Does that prove that a whole optimised transformer is as expressive as a standard one? Does the same
# trick remove $W_K$ as well?
#
# <details><summary>Answer</summary>
#
# No, twice. The residual stream runs through all the layers, so they share one basis, while each has a different $W_V$.
# And within a layer, a change of basis can turn $W_V$ or $W_K$ into the identity, but in general not both: an efficient
# head must match on the very slice that it copies. How much this costs is a matter for experiment.
#
# </details>
#
# ## Super attention mixes positions
#
# Every matrix so far mixes the *entries* of one token. Super attention is efficient attention plus a matrix that mixes
# the *positions*. It is $\ell \times \ell$, is shared by the heads, and acts on the values before they are attended to:
#
# $$v_t = \sum_{t'} M_{t t'} \, x_{t'} + \beta_t.$$
#
# Each position has one bias $\beta_t$, which is added to all its entries. Unlike attention's weights, $M$ is learned
# and then fixed: it goes by where a token is, never by what it is. It also ties the layer to a longest length $\ell$.
#
# There is a trap here. A language model must not see the future, and attention's *causal mask* sees to that, by hiding
# later tokens. But the mix comes *before* the mask. Below we nudge each input token in turn, and record which outputs
# move. Both layers have a causal mask.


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
# Colour above the diagonal is the future leaking in. Such a model would reach a wonderful training loss by reading the
# answer, and then fail to write a sentence. A causal layer must use only the lower triangle of $M$.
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
# Here is a task made to suit it: at every position, output the token from two places back. The tokens are random
# vectors, so their content is no guide. We try standard, efficient and super attention. The control is standard
# attention with *rotary positions*, which turn each query and key by an angle that grows with its position. Which of
# the four will learn it?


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
for (name, (_, losses)), colour in zip(runs.items(), (BLUE, GREEN, PINK, GREY), strict=True):
    curves.add_scatter(y=losses, name=name, line_color=colour)
curves

# %% [markdown]
# Without positions, attention cannot tell which token is two back, so standard and efficient attention are stuck, on
# almost the same curve. Super attention solves the task. But so does the control, standard attention with rotary
# positions. What the mix brought here is a sense of position, and there are other ways to get one.
#
# You might expect $M$ to have learned a plain shift by two. Look:

# %%
shift = torch.ones(length - 2).diag(-2)
panels = {"a shift by two": shift, "the learned M": runs["super"][0].mix.dense()}
matrix_panels("What the mix learned", panels, x="input position", y="position of the value")

# %% [markdown]
# **On paper.** Beside the expected blue stripe is an orange, negative one, and both grow along the sequence. Why?
#
# <details><summary>Answer</summary>
#
# The values still have to pass through attention. If that is about uniform, token $t$ (from 1) gets the mean
# $\frac{1}{t}(v_1 + \dots + v_t)$. With $v_t = t \, x_{t-2} - (t - 1) \, x_{t-3}$ the sum telescopes to $t \, x_{t-2}$,
# and the mean is the answer. Up to a scale that $W_O$ takes care of, the mix has learned to undo the averaging.
#
# </details>
#
# ## Block-diagonal heads
#
# The middle of the first picture looks like a good compromise. Let each head see only its own slice, but give it a
# small learned $d_h \times d_h$ block $D^h$ to apply to it. That takes $d^2 / H$ weights for a projection, not $d^2$.
#
# It buys nothing. For values, the block folds into the output matrix. For keys, it moves across the dot product into
# the query, as in lesson 8:
#
# $$W_O^h (D_V^h I^h x) = (W_O^h D_V^h) \, I^h x, \qquad
# q \cdot (D_K^h I^h x) = \big( (D_K^h)^\top q \big) \cdot I^h x.$$
#
# Here is the first of these, on real layers. The value's bias folds into the output's, since the weights sum to 1.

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
# The kind `block_diagonal` restricts queries, keys and values all at once. Show that it is a special case of efficient
# attention, by finding the two matrices of an efficient layer with the same outputs. There are no biases. *10 minutes.*
#
# <details><summary>Hint</summary>
#
# `torch.block_diag(*blocks)` makes the (d, d) matrix. The query of head $h$ is $D_Q^h I^h x$: move the key's block onto
# that.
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
# The $W_Q$ that you found is itself block-diagonal, while an efficient layer's may be full. So with several heads this
# kind is a strictly *smaller* model than efficient attention: a head's query, too, sees only its own slice.
#
# Two cautions. Layers that can express the same functions need not train alike. And rotary positions come between a
# key's block and the dot product, so with them that block no longer folds.
#
# ## What it all costs
#
# A full projection has $d^2$ weights, and takes $\ell d^2$ multiplications for a sequence. The scores and the weighted
# sum take $2 \ell^2 d$ in every kind. The mix has $\ell^2$ weights and takes $\ell^2 d$ multiplications.
#
# **On paper.** Super attention trades two projections for the mix. Ignoring biases, from what length has it more
# parameters than standard attention? From what length does it multiply more? Check with the sliders.
#
# <details><summary>Answer</summary>
#
# Parameters: $\ell^2 > 2 d^2$ from $\ell = \sqrt{2} \, d$. Multiplications: $\ell^2 d > 2 \ell d^2$ from $\ell = 2d$.
# Super attention is cheap only while the sequence is not much longer than the layer is wide.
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
# On long sequences the $\ell^2$ terms swamp the projections, and dropping those saves almost nothing. Lean attention is
# a remedy for short inputs and for model size. For long inputs you need to attend to fewer tokens, as in lesson 8.
#
# ## Does it lose anything?
#
# Algebra says what a layer can express, not what it will learn. The project's stored experiment trains the same small
# language model with each of the five kinds, over several seeds. Compare each gap with the spread between
# seeds: a gap that is smaller than the spread tells you nothing.

# %%
results.plot("lean_attention")

# %% [markdown]
# Optimised and block-diagonal attention lose 3 to 4% in perplexity, not much more than the spread. Efficient attention
# loses 10%, and super attention 22%, which goes against the paper; its tasks were classification, and ours is a small,
# short run of a causal model. No whole model is clearly faster. On the right, a super layer of width 128 stops being
# quicker than a standard one at a length of 256, just as the count of multiplications says.
#
# To try a kind on your own text: `pkm-explore train my-text.txt --out my-model --attention super`.
#
# ## Recap
#
# - Slicing is projection by the identity. Optimised attention slices its values, and efficient attention its keys too.
# - With one head, that loses nothing. With several, each head is confined to its slice, and the layers below must learn
#   to fill it.
# - Super attention adds a fixed mix of positions. It must be lower-triangular in a causal model, it limits the length,
#   and it costs more than it saves beyond about $\ell = 2d$.
# - Block-diagonal keys and values fold into their neighbours, and so express nothing that slicing does not.
#
# The course has used one habit throughout: regroup a computation until the expensive part is not needed, then check
# against the plain version that nothing has changed, and measure what has.
#
# ## References
#
# - Hosseini and Hosseini (2024), [You Need to Pay Better Attention: Rethinking the Mathematics of Attention
#   Mechanism](https://arxiv.org/abs/2403.01643v2).
# - Vaswani et al. (2017), [Attention Is All You Need](https://arxiv.org/abs/1706.03762).
#
# This is the last lesson. To go on, train a model of your own as in [lesson 6](06-language-model.ipynb), and put it to
# the tests of [lesson 7](07-inside-a-model.ipynb).
