# %% [markdown]
# # 6. Train a language model
#
# So far the memory has learned random facts. Now you will put one in a transformer, train it from nothing on a text of
# your choice, and look at what its slots have become.
#
# **Goals.**
#
# - Wire a memory into a transformer layer, and write the loss that trains it.
# - Train a model on your own text, in a run that you can stop and resume.
# - Judge it honestly: against counting, against a twin without a memory, and on text that it has not seen.
# - Open it in the app.
#
# **Prerequisites.** The ideas of [lesson 3](03-the-layer.ipynb), and error bars from [lesson 5](05-capacity.ipynb). A
# rough idea of a transformer. You need no GPU, no network and no data.
#
# **Time.** about 60 minutes

# %%
from dataclasses import replace

import torch
import torch.nn.functional as F
from ipywidgets import SelectionSlider

import pkm_explore as pkm
from pkm_explore import results
from pkm_explore.course import check, exploration, own_model
from pkm_explore.course.figures import language_model
from pkm_explore.views.canvas import ORANGE
from pkm_explore.views.grids import busiest_slots
from pkm_explore.views.tokens import token_strip

# %% [markdown]
# ## Choose a text and a size
#
# Both choices are in the next cell. Go through the lesson once as it stands. Then come back, name your own text, and
# run everything again. A *preset* names a *recipe*: the model's sizes and the settings of its training. **Each text and
# recipe gets its own folder** under `my-models/`, so no earlier model is lost.

# %%
MY_TEXT = None  # ← your own text, such as "novel.txt" or "notes/"
FIELD = None  # ← for a CSV or JSON file: the column or field that holds the text, if it is not called "text"
PRESET, DEVICE = "lesson", "cpu"  # ← with a GPU and plenty of text: "gpu", "cuda"

text, recipe = own_model.read(MY_TEXT, FIELD), own_model.preset(PRESET, DEVICE)
text

# %% [markdown]
# **The text.** With `None` it is the prose of Python's reference manual, which comes with Python itself. Your own can
# be a `.txt` or `.md` file, a `.jsonl` or `.csv` file with a field called `text`, or a folder of them. It needs 22,000
# characters, and a book is better. Its end is held out, and never trained on.
#
# | `PRESET` | Layers × width | Slots | Tokens, at most | On a CPU |
# | --- | --- | --- | --- | --- |
# | `"lesson"` | 2 × 64 | $32^2$ | 250,000 | seconds |
# | `"quick"` | 4 × 64 | $64^2$ | 1.2 million | minutes |
# | `"tiny"` | 4 × 64 | $128^2$ | 20 million | half an hour |
# | `"gpu"` | 8 × 512 | $512^2$ | 500 million | over a minute a step |
#
# A short text ends the run sooner, so a large preset needs a large text: hundreds of megabytes for `"gpu"`.
#
# **The GPU path is untried.** The code for CUDA is written, but has never been run on a GPU, and the rates of the
# `"gpu"` preset are not tuned. If you have one, try `"lesson", "cuda"` first.
#
# ## The model
#
# A transformer carries one vector for each token through its layers. Each block reads that vector, and *adds* its
# result to it. This running sum, the thick line below, is the **residual stream**. The memory is one more such block,
# in one layer of the upper half.

# %%
language_model.architecture(recipe.model)

# %% [markdown]
# $$x' = x + \operatorname{attention}(\operatorname{norm}(x)), \qquad
# y = x' + \operatorname{feedforward}(\operatorname{norm}(x')) + \operatorname{memory}(\operatorname{norm}(x')).$$
#
# Only attention looks at other tokens. The memory sees one vector at a time, so whatever it knows of the context,
# attention has put there. Lample et al. had the memory *replace* the feed-forward block. We follow Kim and Jung, and
# keep both side by side.
#
# ### Exercise 6.1: wire the layer
#
# Write those two equations. The check ends by comparing your layer with the library's. *5 minutes.*
#
# <details><summary>Hint</summary>
#
# Side by side means that the memory and the feed-forward block get the very same input. The norm is on the branches
# only, never on the thick line.
#
# </details>


# %%
def block_with_memory(x, norm, attention, feed_forward, memory):
    """x (batch, length, d) -> y of the same shape. The other four are functions that keep that shape."""
    # SOLUTION
    x = x + attention(norm(x))
    return x + feed_forward(norm(x)) + memory(norm(x))
    # END SOLUTION


check(block_with_memory)

# %% [markdown]
# ## The loss
#
# A tokenizer, learned from your text, cuts it into tokens $c_1, \dots, c_\ell$ of $C$ kinds. At each position the model
# gives a probability to every token that might come *next*. The loss is its mean surprise at the true one:
#
# $$\text{loss} = -\frac{1}{\ell - 1} \sum_{t=1}^{\ell - 1} \ln P(c_{t+1} \mid c_1, \dots, c_t), \qquad
# \text{perplexity} = e^{\text{loss}}.$$
#
# A perplexity of 50 means that the model is as unsure as if it chose evenly among 50 tokens. Nothing in this loss
# mentions slots. Whatever they come to stand for, it is because that helps to guess the next token.
#
# ### Exercise 6.2: the next-token loss
#
# Write that loss, as a mean over the whole batch. `logits[:, t]` is what the model gave after reading `ids[:, t]`.
# *10 minutes.*
#
# <details><summary>Hint</summary>
#
# The last position has nothing to predict, and nothing predicts the first token. Cut one off each.
#
# </details>
#
# <details><summary>Another hint</summary>
#
# `F.cross_entropy` takes raw logits of shape (tokens, C), and ids of shape (tokens,).
#
# </details>


# %%
def next_token_loss(logits, ids):
    """logits (batch, length, C), ids (batch, length) -> the mean loss in nats"""
    # SOLUTION
    return F.cross_entropy(logits[:, :-1].flatten(0, 1), ids[:, 1:].flatten())
    # END SOLUTION


check(next_token_loss)

# %% [markdown]
# ## Train it
#
# The loop is the usual one: take a batch, compute that loss, step. What is special is that the weights learn at very
# different rates. A value is read by few tokens, so it takes large steps, and only when it is read. The queries and
# sub-keys take small ones, for the reason that you saw in [lesson 4](04-dead-slots.ipynb).

# %%
print(f"values {recipe.value_lr}, queries and sub-keys {recipe.key_lr}, other matrices {recipe.matrix_lr}")

# %% [markdown]
# The next cell trains, with the library's `pkm_explore.training.runs.train`. **You can stop it** with ■. Run it again
# and it goes on from its last checkpoint, even after a crash. If the run has finished, the model is just loaded.

# %%
model = own_model.train(text, recipe, DEVICE)
print(f"{model} is in {model.folder}")

# %% [markdown]
# To learn what the memory adds, we need a **twin**: the same recipe and text, with no memory. That nearly doubles the
# wait, so only the smallest preset gets one unasked.

# %%
models = {"your model": model}
if PRESET == "lesson":
    twin_recipe = replace(recipe, model=replace(recipe.model, memory_layers=()))
    models["its twin, trained without a memory"] = own_model.train(text, twin_recipe, DEVICE)
language_model.learning_curves(models)

# %% [markdown]
# Let it write. It goes on from the first words of a passage that it has never seen.

# %%
prompt = " ".join(text.passage[:60].split(" ")[:4])
for temperature in (0.3, 0.7, 1.2):
    print(f"{temperature}: {prompt + model.generate(prompt, tokens=30, temperature=temperature)!r}")

# %% [markdown]
# After a few seconds of training, expect the words and the punctuation of your text, and no sense. A low temperature
# keeps to the likeliest tokens, and a high one takes risks.
#
# ## Is it any good?
#
# A loss means little on its own. The least that a model should beat is **counting**: ignore the context, and predict
# each token by how often it occurred in the $T$ tokens of training text. Adding 1 to every count keeps an unseen token
# from being impossible:
#
# $$P(c) = \frac{\operatorname{count}(c) + 1}{T + C}.$$
#
# ### Exercise 6.3: the baseline
#
# Give the loss of that predictor on held-out tokens. *10 minutes.*
#
# <details><summary>Hint</summary>
#
# `torch.bincount` has an argument `minlength`. Then index the probabilities with the held-out ids.
#
# </details>


# %%
def counting_loss(training_ids, held_out_ids, C):
    """training_ids (T,) and held_out_ids (any length,), both from 0 to C - 1 -> the mean loss in nats"""
    # SOLUTION
    probabilities = (torch.bincount(training_ids, minlength=C) + 1) / (len(training_ids) + C)
    return -probabilities[held_out_ids].log().mean()
    # END SOLUTION


check(counting_loss)

# %%
language_model.scoreboard(models, text)

# %% [markdown]
# The last rows answer two questions that are easily confused.
#
# - Against **its own memory replaced** by a constant, its mean output, you see how much the model *relies* on the
#   memory. It grew up with one, and has left part of the work to it.
# - Against **the twin**, you see what the memory *adds*. The twin had to do that work by other means.
#
# Only the second gap says whether a memory is worth having. In a run this short it is small, and may go either way. It
# also rests on one seed. To try another, add `recipe = replace(recipe, seed=1)` at the end of the cell where you chose
# your text.
#
# ### Turn the memory up and down
#
# The memory's output is simply added, so we can scale it with no retraining. Each dot below is a held-out token. Point
# at one to read it.

# %%
sample = text.held_out[:2500]
losses = {factor: language_model.scaled_losses(model, sample, factor) for factor in (0, 0.5, 1, 1.5, 2, 2.5, 3)}
tokens = model.tokenizer.split(sample).pieces

# %%
exploration(
    lambda factor: language_model.token_shifts(tokens, losses, factor),
    language_model.louder_memory(losses),
    factor=SelectionSlider(options=list(losses), value=0),
)

# %%
language_model.loss_by_factor(losses)

# %% [markdown]
# The lowest point need not be at exactly 1. The values were fitted to the training text, and on other text a slightly
# quieter memory can do as well, or better.
#
# ### Was the held-out text really unseen?
#
# A memory is built to learn by heart, so repeated text flatters it. Licences, headers and quoted replies all repeat. If
# a passage is in both parts of your text, the held-out loss measures recall and not prediction.
#
# ### Exercise 6.4: look for leaks
#
# Slide a window of `length` words along the held-out text, one word at a time. What share of its positions show a run
# of words that also occurs in the training text? *10 minutes.*
#
# <details><summary>Hint</summary>
#
# Put all the training windows in a `set`, as tuples. A list of 5 words has 3 windows of length 3.
#
# </details>


# %%
def leaked_share(training, held_out, length):
    """Two lists of words, each with at least `length` of them -> a share from 0 to 1"""

    # SOLUTION
    def windows(words):
        return [tuple(words[start : start + length]) for start in range(len(words) - length + 1)]

    seen, asked = set(windows(training)), windows(held_out)
    return sum(window in seen for window in asked) / len(asked)
    # END SOLUTION


check(leaked_share)

# %%
if check(leaked_share) and len(text.held_out.split()) >= 12:
    share = leaked_share(" ".join(text.documents)[-2_000_000:].split(), text.held_out.split(), 12)
    print(f"{share:.1%} of the held-out runs of 12 words are in the training text.")

# %% [markdown]
# Python's manual prints many paragraphs under several headings, so this lesson keeps only one copy of each. **Your own
# text is taken as it is.** If its share is more than a few per cent, remove the repeats before you trust the table.
#
# ## Look inside
#
# Here is one of the slots that a held-out passage reads most. Each token is shaded by its weight on that slot. The slot
# *promotes* the tokens whose scores its value raises most, as in lesson 1. Do the shaded tokens have something in
# common? Would the promoted ones fit after them?

# %%
trace = model.trace(text.passage)
slot = busiest_slots(trace, 1)[0]
print(f"Slot {slot} promotes: {model.slot(slot).label.promotes}")
weights = trace.weight_on(slot).tolist()
token_strip(trace.tokens, weights, f"weight on slot {slot}", most=round(max(weights), 2), colour=ORANGE, name=None)

# %% [markdown]
# `pkm.explore` does this for every token and slot. Click a token, and then one of its slots. In so small a model,
# expect slots about spelling and common phrases.

# %%
pkm.explore(model, text.passage)

# %% [markdown]
# It shows what a slot *promotes*, which can be read from the weights. What a slot *fires on* needs a **slot index**: a
# record of its reads over the training text. The button builds one, keeps it in the model's folder, and then calls
# `pkm.serve(model, wait=False)`. Allow a minute or two the first time. Nearly all of that goes on compiling UMAP, which
# draws the map of the slots.

# %%
own_model.app_button(model, text)

# %% [markdown]
# Follow the link, and try these:
#
# 1. On **Tokens**, type a sentence in the style of your text. Does one word read different slots in different places?
# 2. On **Slots**, find a slot whose contexts you can sum up in a phrase, and one for which you cannot.
# 3. On **Model**, play the time-lapse. Did any slots die, as in lesson 4?
#
# The app runs until you stop this notebook's kernel, and only this computer can reach it. So the link will not work
# from Colab or a remote Jupyter. There, run the notebook again after indexing, and `pkm.explore` has the contexts too.
#
# The same can be done from a terminal, which is the better place for a long run:
#
# ```sh
# pkm-explore train my-text.txt --out my-model --preset tiny   # --resume continues it
# pkm-explore --model my-model                                 # or a folder under my-models/
# ```
#
# ## Memory or depth?
#
# The paper's boldest result is that 12 layers with a memory beat 24 without, at almost twice the speed. That took
# 28 billion words. This stored experiment asks the same of models of `tiny`'s size, on 15 million tokens of Wikipedia,
# with the same tuning for each.
#
# Compare two layers *with* a memory against four *without*. For the claim to hold, the first must have the lower
# perplexity, by more than the bars, and read more tokens a second. A bar is one standard deviation over seeds. These
# perplexities cannot be compared with yours, since the text and the tokenizer differ.

# %%
results.plot("depth")

# %% [markdown]
# The claim holds here: two layers with a memory reach 57.6, and four without reach 61.6. They also read faster, but by
# about a sixth and not by a factor of two, since in so small a model the logits take much of the time. Mind what is not
# equal: the model with a memory has over twice the parameters.
#
# ## Recap
#
# - A memory is one more block that adds to each token's vector. The next-token loss alone shapes its slots.
# - Values learn fast and sparsely. Queries and sub-keys learn slowly.
# - Taking a memory away shows what the model relies on. Only a twin shows what the memory adds.
# - Check a loss against counting, and check the held-out text for repeats.
# - Your model is a folder, which `pkm.load` and the app can open.
#
# ## References
#
# - Lample et al. 2019, [Large Memory Layers with Product Keys](https://arxiv.org/abs/1907.05242).
# - Kim and Jung 2020, [Large Product Key Memory for Pretrained Language Models](https://arxiv.org/abs/2010.03881): the
#   memory beside the feed-forward block.
# - The default text is from the Python documentation, © Python Software Foundation, under the
#   [PSF licence](https://docs.python.org/3/license.html).
#
# Next: [7. Inside a model](07-inside-a-model.ipynb), where you read and rewrite the memory of a pretrained one.
