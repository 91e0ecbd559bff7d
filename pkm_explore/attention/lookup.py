"""A demonstration of Unlimiformer that works: a very small T5 that looks up keys in a list of `key → value` lines.

It has only ever seen lists of up to 16 lines. The key is given to the decoder, so the encoder never learns what will
be asked: the search through the index is the lookup. Every value is also a key, so the model can look up its own
answer, and each token that it generates comes from another line of the list.
"""

import random
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors.torch import load_model

from pkm_explore.attention.unlimiformer import Unlimiformer
from pkm_explore.errors import UserError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerFast, T5ForConditionalGeneration

COLOURS = """amber aqua azure beige black blue bronze brown copper coral cream crimson gold green grey indigo
ivory jade lemon lilac lime mauve navy olive orange pink plum red ruby silver violet white"""
ANIMALS = """ant bat bear bee cat cod crab crow deer dog dove duck eel elk fox frog
goat hare hawk hen lark lion mole moth newt owl ram seal swan toad wolf yak"""
NAMES = [f"{colour}-{animal}" for colour in COLOURS.split() for animal in ANIMALS.split()]
PAD, ARROW = "<pad>", "→"
VOCABULARY = [PAD, ARROW, *NAMES]
LONGEST_TRAINING_LIST = 16
WINDOW = 3 * LONGEST_TRAINING_LIST  # a line is three tokens
WEIGHTS = Path(__file__).with_name("lookup.safetensors")


def lookup_pairs(count: int = 800, seed: int = 0) -> dict[str, str]:
    """`count` pairs with distinct keys, in random order. Following the values leads through every key in one loop."""
    if not 1 <= count <= len(NAMES):
        raise UserError(f"A list holds 1 to {len(NAMES):,} pairs, one for each name the model knows, not {count:,}.")
    generator = random.Random(seed)
    loop = generator.sample(NAMES, count)
    pairs = list(zip(loop, loop[1:] + loop[:1], strict=True))
    generator.shuffle(pairs)
    return dict(pairs)


def lookup_text(pairs: dict[str, str]) -> str:
    """The list as the model reads it."""
    return "\n".join(f"{key} {ARROW} {value}" for key, value in pairs.items())


def lookup_reader(k: int = 16, weights: Path = WEIGHTS) -> Unlimiformer:
    """The trained model, wrapped. Ask with `generate(lookup_text(pairs), start=key, max_new_tokens=1)`."""
    model = untrained_model()
    load_model(model, weights)
    return Unlimiformer(model.eval(), _tokenizer(), k=k)


def untrained_model() -> "T5ForConditionalGeneration":
    """One encoder layer, one decoder layer, one head. It has no end-of-text token: a chain of lookups never ends."""
    from transformers import T5Config, T5ForConditionalGeneration

    config = T5Config(
        vocab_size=len(VOCABULARY),
        d_model=96,
        d_kv=96,
        d_ff=32,
        num_layers=1,
        num_heads=1,
        dropout_rate=0.0,
        pad_token_id=0,
        decoder_start_token_id=0,  # type: ignore[call-arg]
        eos_token_id=None,
    )
    return T5ForConditionalGeneration(config)


def _tokenizer() -> "PreTrainedTokenizerFast":
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    class NamesOnly(PreTrainedTokenizerFast):
        def __call__(self, text: Any = None, *arguments: Any, **options: Any) -> Any:
            _check_words(text)
            return super().__call__(text, *arguments, **options)

    words = Tokenizer(models.WordLevel({word: number for number, word in enumerate(VOCABULARY)}))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return NamesOnly(tokenizer_object=words, pad_token=PAD, model_max_length=WINDOW)


def _check_words(text: object) -> None:
    known = set(VOCABULARY)
    for word in text.split() if isinstance(text, str) else ():
        if word not in known:
            raise UserError(
                f"The demonstration does not know {word[:40]!r}: it reads only lines such as "
                f"'{NAMES[0]} {ARROW} {NAMES[-1]}', made of the names in pkm_explore.attention.lookup.NAMES."
            )
