# %% [markdown]
# # 8. Unlimiformer
#
# A product-key memory reads the best $k$ of its learned slots. Unlimiformer uses the same idea to let a model read a
# very long text: attention looks at only the best $k$ tokens of that text. To find them, it searches a table with a row
# for each token, called an **index**. One line of algebra lets every head of every layer share a single index. You will
# derive that line, and then test three objections to the method.
#
# **Goals.**
#
# - Derive the single index, and write attention that stores no keys or values.
# - Say how much storage that really saves.
# - See why a quick, approximate search works less well in the shared index.
# - Tell when attention to the best $k$ tokens is close to full attention, and repair it when it is not.
#
# **Prerequisites.** Multi-head attention, and the top-k read of [lesson 1](01-key-value-memory.ipynb). Nothing is
# downloaded.
#
# **Time.** about 70 minutes

# %%
import ipywidgets as widgets
import torch
import torch.nn.functional as F
from transformers import T5Config, T5ForConditionalGeneration

from pkm_explore import results
from pkm_explore.attention import Unlimiformer
from pkm_explore.attention.gist import Gist
from pkm_explore.attention.lookup import lookup_pairs, lookup_reader, lookup_text
from pkm_explore.course import check, exploration, figure, predictions
from pkm_explore.course.figures.long_input import focus_figure, index_picture, window_picture
from pkm_explore.views.canvas import BLUE, GREY, ORANGE
from pkm_explore.views.retrieval import lookup_view

# %% [markdown]
# ## A model that reads fifty times what it was trained on
#
# Unlimiformer works on models that have two parts. The **encoder** reads the input, and turns each token $t$ into a
# vector $e_t$ of width $d$, called its *state*. The **decoder** writes the output, one token at a time. It looks at the
# encoder's states through **cross-attention**: attention whose queries come from the decoder, and whose keys and values
# are computed from those states.
#
# This course comes with a very small model of this kind, of the design called T5. It has one encoder layer, one decoder
# layer and one head. Its input is a list of lines of the form `key → value`, like a telephone directory. (These are
# words in the text, and not attention's keys and values.) Given a key, it writes the matching value. It was trained
# with ordinary attention, on lists of at most 16 lines. Here it gets 800 lines.
#
# Click an output token to see which lines the model fetched, or *retrieved*, to write it. Then move $k$ down to 1.

# %%
lookup_view()

# %% [markdown]
# Unlimiformer changes two things, and neither needs training.
#
# 1. **The encoder reads the input in pieces,** called *windows*, each as long as the inputs that it was trained on.
#    Neighbouring windows overlap by half. From each window we keep only the states of the middle half, because those
#    tokens have seen some text on both sides. For an input of $\ell$ tokens, the work now grows in proportion to
#    $\ell$, and not to $\ell^2$.
# 2. **Each head of the decoder attends to only $k$ states:** those that score best for its query. It finds them by
#    searching an index.

# %%
window_picture(length=192, window=48)

# %% [markdown]
# What does each of the two changes achieve? We ask the model for the values of all 800 keys, in four ways. The first
# two are for comparison: cutting the input short, which is the usual remedy, and giving the unchanged model the whole
# list at once. The third adds windows, and the fourth adds top-k as well.

# %%
reader, pairs = lookup_reader(), lookup_pairs(800, seed=1)
keys, answers = (reader.tokenizer.convert_tokens_to_ids(list(names)) for names in (pairs, pairs.values()))
document = reader.encode(lookup_text(pairs))
first_window = reader.encode(lookup_text(dict(list(pairs.items())[:16])))
states = document.index.states
print(f"{len(states):,} states of width {states.shape[1]}")

trials = {
    "cut to 16 lines": (first_window, 48),
    "all at once": (Unlimiformer(reader.model, reader.tokenizer, window=2400).encode(lookup_text(pairs)), 2400),
    "windows, every state": (document, 2400),
    "windows, k = 1": (document, 1),
}
for name, (source, k) in trials.items():
    written = reader.logits(source, [0, *keys], k)[1:].argmax(-1)  # 0 is the decoder's start token
    print(f"{name:>20}: {(written == torch.tensor(answers)).float().mean():.1%} right")

# %% [markdown]
# Cutting the input short loses nearly everything. This model copes fairly well with the whole list at once, because T5
# looks only at how far apart two tokens are, and not at their places in the text. But the encoder then computes
# $\ell^2$ scores. Windows give more right answers for much less work.
#
# Top-k adds next to no accuracy here. But it shows that a single state out of 2,400 is enough to give the answer, *if*
# you can find that state.
#
# ## One index for every head
#
# The obvious way to find it is to store every token's key, and to search those. But a decoder has $L$ layers with $H$
# heads in each, and every head has its own keys and values. That is the left of this picture. Unlimiformer needs only
# the single table on the right.

# %%
index_picture()

# %% [markdown]
# Take one head, whose queries, keys and values have the width $d_h$. It makes token $t$'s key as $W_K e_t + b_K$, and
# its value as $W_V e_t + b_V$. The matrices have the shape $d_h \times d$, and $b_K$ and $b_V$ are biases. For a query
# $q$, the score of token $t$ is
#
# $$s_t = q \cdot (W_K e_t + b_K) = (W_K^\top q) \cdot e_t + q \cdot b_K.$$
#
# The second step uses the rule $q \cdot (W e) = (W^\top q) \cdot e$, which moves a matrix from one side of a dot
# product to the other.
#
# The last term, $q \cdot b_K$, is the same for every token. So it changes neither which tokens score best nor the
# softmax, and we can drop it. What is left is a dot product of the state $e_t$ with $\tilde q = W_K^\top q$, which we
# call the **moved query**. Everything that is special to the head is now in its moved query. So all the heads can
# search the same table of states.
#
# The values need not be stored either. Let $S$ be the best $k$ tokens and $w$ the softmax of their scores. Since the
# weights sum to 1,
#
# $$y = \sum_{t \in S} w_t (W_V e_t + b_V) = W_V \Big( \sum_{t \in S} w_t e_t \Big) + b_V.$$
#
# So we can blend the $k$ states first, and multiply by $W_V$ just once. (Many models divide their scores by
# $\sqrt{d_h}$. You can think of that as part of $q$.) None of this is an approximation, as the next cell confirms.

# %%
torch.manual_seed(0)
d, d_h = 64, 16
e, q, W_K, b_K = torch.randn(1000, d), torch.randn(d_h), torch.randn(d_h, d) / 8, torch.randn(d_h)

usual = (e @ W_K.T + b_K) @ q  # a key for each of 1,000 tokens
moved = e @ (W_K.T @ q)  # no keys at all
print("best five, usual:", usual.topk(5).indices.tolist())
print("best five, moved:", moved.topk(5).indices.tolist())
print(f"largest difference in a weight: {(usual.softmax(0) - moved.softmax(0)).abs().max():.0e}")

# %% [markdown]
# **On paper.** The decoder also has *self-attention*, in which it looks at the tokens that it has written so far. Could
# all its layers share one index for that too?
#
# And many models tell attention where a token is by *rotary positions*: they rotate each key by an angle that depends
# on its position. Could we still move the query?
#
# <details><summary>Answer</summary>
#
# No. In cross-attention, every layer reads the *same* states: the encoder's final ones. In self-attention, each layer
# reads the states that the layer before it made. So the heads of one layer could share an index, but different layers
# could not.
#
# No again. If the key at position $t$ is rotated by a matrix $R_t$, the score is
# $q \cdot R_t W_K e_t = (W_K^\top R_t^\top q) \cdot e_t$. The moved query would be different for every token, so there
# would be no single vector to search with.
#
# </details>
#
# ### Exercise 8.1: move the queries
#
# Compute the moved queries of all $H$ heads at once. Here `W_K` holds all the heads' matrices, one below the other, as
# an `nn.Linear` stores them. Its first $d_h$ rows belong to head 0, the next $d_h$ to head 1, and so on. *5 minutes.*
#
# <details><summary>Hint</summary>
#
# Reshape `W_K` to (H, d_h, d), so that it has one matrix for each head. Head `h`'s moved query is then `q[h]` times its
# matrix. A loop over the heads is fine.
#
# </details>


# %%
def move_queries(q, W_K):
    """q: (H, d_h). W_K: (H * d_h, d). Returns (H, d): each head's query, in the space of the states."""
    # SOLUTION
    H, d_h = q.shape
    return torch.einsum("he,hed->hd", q, W_K.view(H, d_h, -1))
    # END SOLUTION


check(move_queries)

# %% [markdown]
# ### Exercise 8.2: attend without keys or values
#
# Write the rest of one head's work: find the best $k$ states for a moved query, and return $y$ as in the formula above.
# Do not divide the scores by $\sqrt{d_h}$. Try to apply `W_V` to one vector only. *10 minutes.*
#
# <details><summary>Hint</summary>
#
# Score every state, take the best $k$, and take the softmax of those $k$ scores alone. `topk` gives the positions with
# which to fetch the states.
#
# </details>


# %%
def retrieve_and_attend(moved, states, W_V, b_V, k):
    """moved: (d,), a moved query. states: (length, d). W_V: (d_h, d). b_V: (d_h,). Returns the output y: (d_h,)."""
    # SOLUTION
    scores, positions = (states @ moved).topk(k)
    blend = scores.softmax(0) @ states[positions]
    return W_V @ blend + b_V
    # END SOLUTION


check(retrieve_and_attend)

# %% [markdown]
# That is the whole method. The library's version replaces the cross-attention of a pretrained T5 or BART model. We can
# test it on an input that fits in one window, with $k$ large enough to take every token. It should then give the same
# output as the unchanged model:

# %%
asked = [0, *keys[:16]]
with torch.no_grad():
    original = reader.model(first_window.tokens.ids[None], decoder_input_ids=torch.tensor([asked]), use_cache=False)
difference = reader.logits(first_window, asked, k=48) - original.logits[0]
print(f"logits reach {original.logits.abs().max():.0f}, and differ by at most {difference.abs().max():.0e}")

# %% [markdown]
# ## First objection: the saving is smaller than it sounds
#
# Without the moved query, each of the $H$ heads in each of the $L$ layers needs a table of keys and a table of values.
# That makes $2LH$ tables, and one index replaces them all. Does it therefore take $2LH$ times less room?
#
# ### Exercise 8.3: count the numbers
#
# Count how many numbers each design stores for an input of `length` tokens. Do not assume that $H d_h = d$.
# *5 minutes.*
#
# <details><summary>Hint</summary>
#
# How wide is a row in one head's table of keys? How wide is a state?
#
# </details>


# %%
def stored_numbers(length, L, H, d_h, d):
    """Returns two whole numbers: what keys and values for every layer and head take, and what the one index takes."""
    # SOLUTION
    return 2 * L * H * d_h * length, d * length
    # END SOLUTION


check(stored_numbers)

# %% [markdown]
# Now we count the bytes in a model with the same sizes as flan-t5-small, a real pretrained model, for a book of 100,000
# tokens. We use PyTorch's `meta` device, on which tensors have shapes but take up no room.

# %%
L, H = 8, 6
with torch.device("meta"):
    t5 = T5ForConditionalGeneration(T5Config(d_model=512, d_kv=64, num_heads=H, num_layers=L))
    book = torch.empty(100_000, 512)
crossing = [block.layer[1].EncDecAttention for block in t5.decoder.block]
separate = sum(attention.k(book).nbytes + attention.v(book).nbytes for attention in crossing)
print(f"keys and values: {separate / 1e6:,.0f} MB; states: {book.nbytes / 1e6:,.0f} MB")
print(f"saving: {separate / book.nbytes:g} times, where 2LH = {2 * L * H} and 2L = {2 * L}")

# %% [markdown]
# **The objection holds.** One index does replace $2LH$ tables. But its rows have the width $d$, and theirs had only the
# width $d_h$. So the room shrinks by the factor
#
# $$\frac{2 L H d_h}{d},$$
#
# In most models the heads together are as wide as a state, so $H d_h = d$ and the factor is $2L$. In this model,
# $H d_h$ is only 384 while $d$ is 512, so the factor is 12 and not 16. That is still well worth having. This stored
# experiment counts the bytes both ways in four real models:

# %%
results.plot("index_bytes")

# %% [markdown]
# ## Second objection: a wider index is harder to search
#
# An *exact* search scores every state, and as we showed, it finds the same tokens with either design. For a very long
# input, we would like to score fewer. A common *approximate* search works like this.
#
# 1. In advance, sort the vectors into groups of similar ones, called *lists*. The usual method for that is k-means
#    clustering. A list's mean is called its centre.
# 2. For a query, score the centres, and choose the few lists whose centres score best.
# 3. Score only the vectors in those lists. This is called *probing* the lists.
#
# Such a search may miss some of the true best $k$. The share of them that it finds is called its **recall**.
#
# Here is the worry. A head's own index groups its keys, which vary in just the $d_h$ directions that matter to this
# head. The shared index groups the states by all $d$ directions, and most of those make no difference to this head's
# scores. So its lists may not keep this head's best tokens together. Let us try both on random states.

# %%
LISTS, PROBES = 64, [1, 2, 4, 8, 16, 32, 64]


def recalls(vectors, queries, k=16):
    """For each number of lists probed, the share of the true best k that lie in those lists."""
    lists = Gist(vectors, LISTS)  # k-means: it has the `centres`, and each vector's `cluster`
    turn = (queries @ lists.centres.T).argsort(1, descending=True).argsort(1)  # when each list would be probed
    best = (queries @ vectors.T).topk(k).indices
    return [float((turn.gather(1, lists.cluster[best]) < probes).float().mean()) for probes in PROBES]


def both_ways(d, d_h=16):
    torch.manual_seed(0)
    e, queries = torch.randn(4096, d), torch.randn(200, d_h)
    W_K = torch.linalg.qr(torch.randn(d, d_h)).Q.T  # the head sees d_h random directions
    return {"the head's own index": recalls(e @ W_K.T, queries), "the shared index": recalls(e, queries @ W_K)}


def draw_recall(width):
    drawn = figure(f"States of width {width}, a head of width 16", f"lists probed, of {LISTS}", "recall of the best 16")
    for (name, found), colour in zip(both_ways(width).items(), (BLUE, ORANGE), strict=True):
        drawn.add_scatter(x=PROBES, y=found, name=name, line_color=colour)
    drawn.add_scatter(x=PROBES, y=[p / LISTS for p in PROBES], name="probing at random", line_color=GREY)
    return drawn.update_xaxes(type="log", tickvals=PROBES).update_yaxes(tickformat=".0%", range=[0, 1.05])


# %%
exploration(
    draw_recall,
    predictions.SHARED_INDEX,
    width=widgets.SelectionSlider(options=[16, 32, 64, 128, 256], continuous_update=False),
)

# %%
widths = [16, 32, 64, 128, 256]
sweep = [both_ways(width) for width in widths]
quarter = figure("Recall with a quarter of the lists probed", "width of the states, d", "recall of the best 16")
for name, colour in zip(sweep[0], (BLUE, ORANGE), strict=True):
    quarter.add_scatter(x=widths, y=[found[name][PROBES.index(16)] for found in sweep], name=name, line_color=colour)
quarter.add_scatter(x=widths, y=[0.25] * len(widths), name="probing at random", line_color=GREY)
quarter.update_xaxes(type="log", tickvals=widths).update_yaxes(tickformat=".0%", range=[0, 1.05])

# %% [markdown]
# So the worry is justified. In addition, each score in the shared index costs $d$ multiplications, where the head's own
# index needs only $d_h$.
#
# But random states are a hard case, because they form no natural groups. A real encoder's states may do so. This stored
# experiment repeats the comparison on the states and queries of flan-t5-small. Both panels show recall against work, so
# the higher curve is the better index. The left panel counts work in vectors compared, and the right panel in
# multiplications.

# %%
results.plot("approximate_search")

# %% [markdown]
# The objection holds, but mildly. When 8 of the 63 lists are probed, the shared index has a recall of
# 88%<!-- approximate_search.shared -->, and a head's own index has 92%<!-- approximate_search.per_head -->. The larger
# cost shows in the right panel: the shared index's vectors are 8 times as wide, so each comparison is 8 times the work.
#
# ### Exercise 8.4: recall
#
# Compute the recall of a search. For each query, `true` holds the positions of the true best $k$, and `found` holds the
# positions that the search returned. Their order does not matter. If a search finds fewer than $k$, it fills the rest
# of the row with −1, and each of those counts as a miss. *5 minutes.*
#
# <details><summary>Hint</summary>
#
# For each true position, ask whether it appears anywhere in the *same row* of `found`. `torch.isin` would look in all
# the rows.
#
# </details>


# %%
def search_recall(found, true):
    """found, true: (queries, k) positions. Returns one number: the share of the true positions that were found."""
    # SOLUTION
    return (true[:, :, None] == found[:, None, :]).any(2).float().mean()
    # END SOLUTION


check(search_recall)

# %% [markdown]
# ## Third objection: top-k leaves too much out
#
# Even a perfect search drops all but $k$ states. The softmax then shares out the whole weight among those $k$, so the
# head concentrates on them more than it was trained to.
#
# How much does that change the output? Let $\mu$ be the total weight that full attention gives to the best $k$ states,
# the set $S$. We call $\mu$ their **mass**. Let $y_S$ be the output of attention over $S$ alone, and $y_{\text{rest}}$
# the output of attention over all the other states. Full attention is a blend of the two:
#
# $$y_{\text{full}} = \mu \, y_S + (1 - \mu) \, y_{\text{rest}}.$$
#
# Top-k returns just $y_S$, so it multiplies each remaining weight by $1 / \mu$. If $\mu$ is near 1, little changes. If
# $\mu$ is small, the output can be quite different. So what matters is how much mass the best $k$ states hold, and not
# $k$ itself.
#
# The head of our small model is *sharp*: it puts nearly all its weight on one state. A head that summarises a whole
# text is *flat*: it spreads its weight widely. To imitate a flat head, we multiply the model's real queries by a number
# below 1, which we call the *sharpness*. The states keep their order, but their weights become more equal.
#
# Top-k and full attention each give a blend of the states. The *error* is the distance between the two blends, divided
# by the length of full attention's blend.

# %%
queries = reader.searches(document, asked)[0].queries[1:]  # the moved queries for 16 keys
KS = [1, 4, 16, 64, 256, 1024, 2400]


def top_k_blend(queries, k):
    scores, positions = document.index.search(queries, k)
    return F.embedding_bag(positions, states, per_sample_weights=scores.softmax(1), mode="sum")


def error(blend, queries):
    full = (queries @ states.T).softmax(1) @ states
    return float((blend - full).norm() / full.norm())


def draw_focus(sharpness, k):
    q = sharpness * queries[:1]
    weights = (q @ states.T).softmax(1)[0]
    title = f"The best {k:,} hold {weights.topk(k).values.sum():.0%} of the attention. "
    return focus_figure(title + f"The error is {error(top_k_blend(q, k), q):.0%}.", weights, k)


# %%
exploration(
    draw_focus,
    predictions.FLAT_HEAD,
    sharpness=widgets.SelectionSlider(options=[0.05, 0.1, 0.2, 0.3, 0.5, 1.0], value=1.0),
    k=widgets.SelectionSlider(options=KS, value=16),
)

# %%
errors = figure("Top-k against full attention, over 16 queries", "states retrieved, k", "error")
for sharpness in (1.0, 0.3, 0.2, 0.1):
    q = sharpness * queries
    errors.add_scatter(x=KS, y=[error(top_k_blend(q, k), q) for k in KS], name=f"sharpness {sharpness:g}")
errors.update_xaxes(type="log", tickvals=KS).update_yaxes(tickformat=".0%")

# %% [markdown]
# ### A repair: estimate what was left out
#
# The states outside the best $k$ are called the *tail*. Dropping them causes the error, but a rough estimate of their
# scores may be good enough. So sort the states into a few clusters of similar ones. Let $c_t$ be the centre of the
# cluster that state $t$ is in, and estimate its score as $\hat s_t = \tilde q \cdot c_t$. Then take one softmax, with
# the true scores for the retrieved tokens and the estimates for all the others:
#
# $$w_t \propto \begin{cases} \exp s_t & t \in S \\ \exp \hat s_t & t \notin S. \end{cases}$$
#
# The output now seems to need a sum over every token, which is what we wanted to avoid. To get round that, write it in
# two parts. First use the estimates for *all* the tokens. Then, for each of the $k$ retrieved tokens, take its estimate
# out and put its true score in. Chen et al. (2021) use the same form in a method called Scatterbrain:
#
# $$\sum_t w_t e_t = \frac{\sum_t \exp(\hat s_t) \, e_t + \sum_{t \in S} (\exp s_t - \exp \hat s_t) \, e_t}
# {\sum_t \exp \hat s_t + \sum_{t \in S} (\exp s_t - \exp \hat s_t)}.$$
#
# The sums over all $t$ are cheap, because all the tokens of a cluster have the same estimate. If we count each
# cluster's tokens and add up its states in advance, then each sum needs only one term for each cluster. So the cost
# depends on the number of clusters, and not on the length of the input.
#
# The library calls this estimate of the tail the **gist**, and the number of clusters its *rank*. Here the rank is 64.

# %% tags=["varies"]
gist, q = Gist(states, rank=64), 0.1 * queries
alone = [error(top_k_blend(q, k), q) for k in KS]
repaired = [error(gist.attend(q, document.index.search(q, k)), q) for k in KS]
print(f"error at k = 16: {alone[2]:.0%} alone, {repaired[2]:.0%} with the gist")

repair = figure("A flat head (sharpness 0.1), with and without the gist", "states retrieved, k", "error")
repair.add_scatter(x=KS, y=alone, name="top-k alone", line_color=BLUE)
repair.add_scatter(x=KS, y=repaired, name="with 64 clusters for the rest", line_color=ORANGE)
repair.update_xaxes(type="log", tickvals=KS).update_yaxes(tickformat=".0%")

# %% [markdown]
# ### Exercise 8.5: patch the estimates
#
# Compute the weights $w_t$ of the repair from their definition: one softmax, over the true scores of the best $k$
# tokens and the estimates of the rest. The scores can be in the hundreds. *10 minutes.*
#
# <details><summary>Hint</summary>
#
# Start from a copy of the estimates and overwrite $k$ of them. Then one `softmax` does the rest, and cannot overflow.
#
# </details>


# %%
def patched_weights(scores, estimates, k):
    """scores, estimates: (length,). S is the k tokens with the best true scores. Returns weights (length,)."""
    # SOLUTION
    best = scores.topk(k).indices
    patched = estimates.clone()
    patched[best] = scores[best]
    return patched.softmax(0)
    # END SOLUTION


check(patched_weights)

# %% [markdown]
# ### And is it harder to train?
#
# A score outside $S$ has no effect on the output, so it gets no gradient. If the right token is not retrieved, nothing
# pulls its score up. Count the scores that would learn from one step:

# %% tags=["varies"]
for k in (1, 4, 64, len(states)):
    scores = (states @ (0.1 * queries[0])).requires_grad_()
    best, positions = scores.topk(k)
    (best.softmax(0) @ states[positions]).square().sum().backward()
    print(f"k = {k:>5,}: {int(scores.grad.count_nonzero()):>5,} of {len(states):,} scores get a gradient")

# %% [markdown]
# With $k = 1$ there are none, since the softmax of one score is always 1. This is the same weakness that lets slots die
# in [lesson 4](04-dead-slots.ipynb). Does it matter in practice? The stored experiment has two parts.
#
# - On the left, the pretrained flan-t5-small uses top-k, with and without the gist. The plot shows how far its
#   predictions move from those under full attention. The measure is the KL divergence, which is 0 if they are the same.
# - On the right, one head is trained from scratch to look up a key in a list of 128. It uses full attention, top-k, or
#   top-k with the gist.

# %%
results.plot("top_k")

# %% [markdown]
# The objection holds in both parts, and the gist helps in both. On the left, the predictions at $k = 16$ are far from
# those of full attention, and the gist makes that divergence 18<!-- top_k.factor --> times smaller. On the right, full
# attention learns to find 99%<!-- top_k.full --> of the keys, while $k = 4$ finds only 51%<!-- top_k.four --> after the
# same training. With the gist, every state gets some gradient, and $k = 4$ reaches 92%<!-- top_k.four_gist -->.
#
# ### Closer to full attention is not always better
#
# So far we have treated full attention as the right answer. But a model that was trained on 512 tokens has never had to
# spread its attention over thousands. Many small weights can then add up to more than the one weight that matters.
#
# In this stored experiment, the sentence "The secret password is …" is hidden in a long speech. Pretrained models are
# asked for the password, with no further training. The table counts how often they find it. The first two counts are
# for comparison: there the model gets only the passage that holds the password, or only the start of the speech.

# %%
results.table("hidden_fact")

# %% [markdown]
# For this task, concentrating on a few states is just what is wanted, and a small $k$ beats attending to every state.
# (With so few trials, that is only a rough guide.) Other tasks are different. When flan-t5-small writes a summary, its
# best 16 states hold only 18%<!-- top_k.mass --> of its attention. So the right $k$ depends on the task.
#
# <details><summary>Try a pretrained model yourself (downloads flan-t5-small)</summary>
#
# ```python
# from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
# from pkm_explore.attention import Unlimiformer
# from pkm_explore.views.retrieval import retrieval_view
#
# name = "google/flan-t5-small"
# flan = Unlimiformer(AutoModelForSeq2SeqLM.from_pretrained(name), AutoTokenizer.from_pretrained(name), k=16)
# text = "The sea is calm today. " * 200 + "The ferry leaves at nine. " + "The sea is calm today. " * 200
# retrieval_view(flan, text, question="When does the ferry leave?", max_new_tokens=10)
# ```
#
# </details>
#
# ## Recap
#
# - Since $q \cdot W_K e_t = (W_K^\top q) \cdot e_t$, one index of the encoder's states serves every layer and head,
#   with no approximation.
# - It takes $2 L H d_h / d$ times less room than all the keys and values. That is usually $2L$, and not $2LH$.
# - An exact search finds the same tokens in the shared index. An approximate search misses more of them there.
# - Top-k is close to full attention when the best $k$ states hold most of the mass. When they do not, a rough estimate
#   of the other states closes much of the gap.
#
# | | Product-key memory | Unlimiformer |
# | :-- | :-- | :-- |
# | Keys and values | learned, and the same for every input | computed from this input |
# | What it holds | what training put there | what the document says |
# | Why search is cheap | the keys form a grid | an approximate index |
# | Is the cheap search exact? | yes | no |
#
# ## References
#
# - Bertsch et al. (2023),
#   [Unlimiformer: Long-Range Transformers with Unlimited Length Input](https://arxiv.org/abs/2305.01625).
# - Chen et al. (2021),
#   [Scatterbrain: Unifying Sparse and Low-rank Attention Approximation](https://arxiv.org/abs/2110.15343).
# - The project's Results page describes the stored experiments, and gives the commands that repeat them.
#
# Next: [9. Lean attention](09-lean-attention.ipynb), where moving a matrix across a dot product removes it altogether.
