# %% [markdown]
# # 6. Train a language model
#
# So far our memories have learned random facts. Now you will put one in a transformer, train the whole model from
# scratch on a text of your choice, and look at what its slots have learned.
#
# **Goals.**
#
# - Wire a memory into a transformer layer, and write the loss that trains it.
# - Train a model on your own text, in a run that you can stop and resume.
# - Judge it fairly: on text that it has not seen, and against two simpler models.
# - Open it in the app.
#
# **Prerequisites.** The ideas of [lesson 3](03-the-layer.ipynb), and error bars from [lesson 5](05-capacity.ipynb). A
# rough idea of a transformer. You need no GPU, no network and no data.
#
# **Time.** about 60 minutes

# %%
from dataclasses import replace
from random import Random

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
# You choose both in the next cell. Go through the lesson once as it stands. Then come back, name your own text, and run
# everything again.
#
# The model's sizes and the settings of its training together are called a *recipe*. A *preset* is a ready-made recipe
# with a name. **Each combination of text and recipe gets its own folder** under `my-models/`, so a new run never
# replaces an earlier model.

# %% tags=["varies"]
MY_TEXT = None  # ← your own text, such as "novel.txt" or "notes/"
FIELD = None  # ← for a CSV or JSON file: the column or field that holds the text, if it is not called "text"
PRESET, DEVICE = "lesson", "cpu"  # ← with a GPU and plenty of text: "gpu", "cuda"

text, recipe = own_model.read(MY_TEXT, FIELD), own_model.preset(PRESET, DEVICE)
text

# %% [markdown]
# **The text.** With `MY_TEXT = None`, it is the prose of Python's reference manual, which comes with Python itself.
# Your own text can be a `.txt`, `.md`, `.jsonl` or `.csv` file, or a folder of them. In a table, the text is taken from
# the column called `text`. To use another column, put its name in `FIELD`.
#
# You need at least 22,000 characters, and a whole book is better. The end of the text is **held out**: the model never
# trains on it, so that we can use it as a test.
#
# | `PRESET` | Layers × width | Slots | Tokens, at most | On a CPU |
# | --- | --- | --- | --- | --- |
# | `"lesson"` | 2 × 64 | $32^2$ | 250,000 | seconds |
# | `"quick"` | 4 × 64 | $64^2$ | 1.2 million | minutes |
# | `"tiny"` | 4 × 64 | $128^2$ | 20 million | half an hour |
# | `"gpu"` | 8 × 512 | $512^2$ | 500 million | over a minute a step |
#
# The run stops early if the text is short. So a large preset is of use only with a large text, which for `"gpu"` means
# hundreds of megabytes.
#
# **The GPU path is untried.** The code for CUDA is written, but has never been run on a GPU, and the rates of the
# `"gpu"` preset are not tuned. If you have one, try `"lesson", "cuda"` first.
#
# ## The model
#
# A transformer carries one vector for each token, the token's state, through all its layers. Each block reads that
# vector and *adds* its result to it. This running sum is called the **residual stream**, and it is the thick line
# below. The memory is one more such block. We put it in just one layer, in the later half of the model.

# %%
language_model.architecture(recipe.model)

# %% [markdown]
# $$x' = x + \operatorname{attention}(\operatorname{norm}(x)), \qquad
# y = x' + \operatorname{feedforward}(\operatorname{norm}(x')) + \operatorname{memory}(\operatorname{norm}(x')).$$
#
# Here "norm" brings a token's vector to a standard size before a block reads it, much as LayerNorm does.
#
# Only attention looks at other tokens. The memory sees one token's vector at a time. So it knows about the earlier
# words only what attention has already added to that vector. Lample et al. had the memory *replace* the feed-forward
# block. We follow Kim and Jung, and keep both side by side.
#
# ### Exercise 6.1: wire the layer
#
# Write those two equations. The check ends by comparing your layer with the library's. *5 minutes.*
#
# <details><summary>Hint</summary>
#
# Side by side means that the memory and the feed-forward block get the very same input, `norm` of $x'$. Apply `norm`
# only to what goes into a block. The vector that the results are added to is not normalised.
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
# A *tokenizer* cuts the text into a sequence of $\ell$ tokens, $c_1, \dots, c_\ell$. It is built from your text, and
# knows $C$ different tokens. After each token, the model gives $C$ scores, called *logits*. A softmax turns them into a
# probability for every token that might come *next*.
#
# If the model gave the true next token the probability $P$, then its loss there is $-\ln P$. That is 0 if it was
# certain, and large if it was surprised. The unit is called the *nat*. We take the mean over the text:
#
# $$\text{loss} = -\frac{1}{\ell - 1} \sum_{t=1}^{\ell - 1} \ln P(c_{t+1} \mid c_1, \dots, c_t), \qquad
# \text{perplexity} = e^{\text{loss}}.$$
#
# **Perplexity** is the same measure on a scale that is easier to picture. A perplexity of 50 means that the model is as
# unsure as if it were choosing evenly among 50 tokens.
#
# Nothing in this loss mentions slots. If a slot comes to stand for something, that is only because it helps to guess
# the next token.
#
# ### Exercise 6.2: the next-token loss
#
# Write that loss, as a mean over the whole batch. `logits[:, t]` is what the model gave after reading `ids[:, t]`.
# *10 minutes.*
#
# <details><summary>Hint 1</summary>
#
# The logits at position $t$ must be compared with the id at position $t + 1$. So drop the last position from the
# logits, since no token follows it. And drop the first position from the ids, since nothing predicts it.
#
# </details>
#
# <details><summary>Hint 2</summary>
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
# The training loop is the usual one: take a batch, compute that loss, and take a step. What is special is that
# different weights have very different learning rates. A value is read by few tokens, so it needs large steps when it
# is read. The queries and sub-keys take small steps, because large ones can make the memory collapse, as in [lesson
# 4](04-dead-slots.ipynb).

# %%
print(f"values {recipe.value_lr}, queries and sub-keys {recipe.key_lr}, other matrices {recipe.matrix_lr}")

# %% [markdown]
# The next cell trains the model, with the library's `pkm_explore.training.runs.train`. **You can stop it** with the ■
# button. The run saves its progress from time to time, so if you run the cell again it goes on from there, even after a
# crash. If the run has already finished, the cell just loads the model.

# %% tags=["varies"]
model = own_model.train(text, recipe, DEVICE)
print(f"{model} is in {model.folder}")

# %% [markdown]
# To learn what the memory adds, we need a **twin**: a second model with the same recipe and the same text, but no
# memory. Training it nearly doubles the wait, so the next cell does so only for the smallest preset.

# %%
models = {"your model": model}
if PRESET == "lesson":
    twin_recipe = replace(recipe, model=replace(recipe.model, memory_layers=()))
    models["its twin, trained without a memory"] = own_model.train(text, twin_recipe, DEVICE)
language_model.learning_curves(models)

# %% [markdown]
# Now let the model write. We give it the first words of a held-out passage, and it goes on by drawing one token at a
# time from its probabilities. The *temperature* sets how it draws. At a low temperature it keeps to the likeliest
# tokens, and at a high one it takes risks.

# %% tags=["varies"]
prompt = " ".join(text.passage[:60].split(" ")[:4])
for temperature in (0.3, 0.7, 1.2):
    print(f"{temperature}: {prompt + model.generate(prompt, tokens=30, temperature=temperature)!r}")

# %% [markdown]
# After a few seconds of training, expect it to use the words and the punctuation of your text, but to make no sense.
#
# ## Is it any good?
#
# A loss means little until we compare it with something. The least that a model should beat is **counting**: ignore the
# earlier words, and predict each token by how often it occurred among the $T$ tokens of the training text. We add 1 to
# each of the $C$ counts, so that a token which never occurred still has a probability above zero:
#
# $$P(c) = \frac{\operatorname{count}(c) + 1}{T + C}.$$
#
# ### Exercise 6.3: the baseline
#
# Work out the probabilities $P(c)$ from the training tokens. Then return the mean of $-\ln P(c)$ over the held-out
# tokens. *10 minutes.*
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

# %% tags=["varies"]
language_model.scoreboard(models, text)

# %% [markdown]
# Compare your model with each of the last two rows. They answer two questions that are easily confused.
#
# - **How much does the model rely on its memory?** In the last row, the memory is switched off after training: it gives
#   its average output, whatever the token. The model was trained with a memory and has left part of the work to it, so
#   the loss rises.
# - **How much does a memory add?** The twin never had a memory, so it learned to do that work with its other blocks.
#
# Only the gap to the twin says whether a memory is worth having. In a run this short, that gap is small, and the twin
# may even win. It also comes from just one random seed. To try another, add `recipe = replace(recipe, seed=1)` at the
# end of the cell where you chose your text.
#
# ### When a memory does add something
#
# A memory pays when there is more to learn by heart than the other weights can hold. The model `scholar`, which comes
# with this course, is such a case. It and its twin were trained for far longer than your model, on prose mixed with
# tens of thousands of facts. We ask both of them for 400 of those facts. We also ask `scholar` with every value of its
# two memories set to zero, which is called *silencing* them.

# %%
scholar = silenced = pkm.load("scholar", device="cpu")
for layer in scholar.layers:
    silenced = silenced.silence(range(scholar.config(layer).slots), layer)
facts = Random(0).sample(scholar.facts, 400)
print(f"One of its {len(scholar.facts):,} facts: {facts[0].prompt}{facts[0].answer}")
rivals = {"scholar": scholar, "its twin": scholar.twin, "scholar, memories silenced": silenced}
recall = {name: sum(rival.knows(facts)) / len(facts) for name, rival in rivals.items()}
for name, share in recall.items():
    print(f"{name:>26}: {share:.0%} right")

# %% [markdown]
# The twin knows clearly fewer facts, and that gap is what the memories add. The last line would suggest a much larger
# gain, but it shows only that `scholar` has come to rely on them.
#
# ### Turn the memory up and down
#
# Your memory's output is simply added to the token's vector. So we can make the memory quieter or louder by multiplying
# its output by a factor, without training again. Each dot in the next figure is a held-out token. Point at a dot to see
# which.

# %%
sample = text.held_out[:2500]
losses = {factor: language_model.scaled_losses(model, sample, factor) for factor in (0, 0.5, 1, 1.5, 2, 2.5, 3)}
tokens = model.tokenizer.split(sample).pieces

# %% tags=["varies"]
exploration(
    lambda factor: language_model.token_shifts(tokens, losses, factor),
    language_model.louder_memory(losses),
    factor=SelectionSlider(options=list(losses), value=0),
)

# %%
language_model.loss_by_factor(losses)

# %% [markdown]
# The lowest point need not be at exactly 1. The values were fitted to the training text, so on other text a slightly
# quieter memory can do as well or better. And after a very short run the values may still be too small, so that a
# louder memory does better.
#
# ### Was the held-out text really unseen?
#
# A memory is good at learning by heart, so repeated text makes it look better than it is. Real text often repeats:
# think of licences, headers and quoted replies. If a passage occurs in both the training text and the held-out text,
# the model may simply remember it. We then say that the passage has *leaked*.
#
# ### Exercise 6.4: look for leaks
#
# A *window* is a run of `length` words in a row. Take every window of the held-out text, moving along one word at a
# time. What share of them also occur in the training text? *10 minutes.*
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

# %% tags=["varies"]
if check(leaked_share) and len(text.held_out.split()) >= 12:
    share = leaked_share(" ".join(text.documents)[-2_000_000:].split(), text.held_out.split(), 12)
    print(f"{share:.1%} of the held-out runs of 12 words are in the training text.")

# %% [markdown]
# Python's manual repeats many paragraphs under several headings, so this lesson keeps only one copy of each. **Nothing
# is removed from your own text.** If more than a few per cent of its windows have leaked, remove the repeats yourself
# before you trust the losses above.
#
# ## Look inside
#
# Here is one of the slots that a held-out passage reads most. Each token is shaded by the weight that it gives to that
# slot. The line above the passage lists the tokens that the slot **promotes**: those that its value makes more likely
# to come next, as in lesson 1. Do the shaded tokens have something in common? Would the promoted tokens fit after them?

# %% tags=["varies"]
trace = model.trace(text.passage)
slot = busiest_slots(trace, 1)[0]
print(f"Slot {slot} promotes: {model.slot(slot).label.promotes}")
weights = trace.weight_on(slot).tolist()
token_strip(trace.tokens, weights, f"weight on slot {slot}", most=round(max(weights), 2), colour=ORANGE, name=None)

# %% [markdown]
# `pkm.explore` does this for every token and slot. Click a token, and then one of its slots. In so small a model,
# expect slots about spelling and common phrases.

# %% tags=["varies"]
pkm.explore(model, text.passage)

# %% [markdown]
# What a slot promotes can be worked out from the model's weights. To say which tokens a slot *fires on*, we must run
# the model over a long text and record every read. That record is called a **slot index**. The button below builds one
# from your training text, saves it in the model's folder, and starts the app with `pkm.serve(model, wait=False)`. Allow
# a minute or two the first time. Most of that goes on drawing a map of the slots.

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
# The boldest result of Lample et al. is that 12 layers with a memory beat 24 layers without one, and run almost twice
# as fast. They trained on 28 billion words. This stored experiment asks the same question of models as small as `tiny`,
# trained on 15 million tokens of Wikipedia. Each model was tuned with the same effort.
#
# Compare two layers *with* a memory against four layers *without*. The claim holds if the first has the lower
# perplexity, by more than the error bars, and also reads more tokens a second. A bar is one standard deviation over
# seeds. Do not compare these perplexities with your own, since the text and the tokenizer are different.

# %%
results.plot("depth")

# %% [markdown]
# The claim holds here. Two layers with a memory reach a perplexity of 57.6<!-- depth.two_memory -->, and four layers
# without one reach 61.6<!-- depth.four -->. The two layers are also faster, but only by 16%<!-- depth.faster -->. In so
# small a model, much of the time goes on computing the logits, and removing layers does not shorten that. Note also
# what is not equal: the model with a memory has over twice as many weights.
#
# ## Recap
#
# - A memory is one more block that adds to each token's vector. Its slots are shaped by nothing but the next-token
#   loss.
# - A value takes large steps, but only when it is read. Queries and sub-keys take small steps.
# - Switching a memory off shows how much the model relies on it. Only a twin shows what the memory adds.
#   It adds much when there are many facts to learn by heart.
# - Compare a loss with that of counting, and check the held-out text for repeats.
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
# Next: [7. Inside a model](07-inside-a-model.ipynb), where you read and rewrite the memory of `scholar`.
