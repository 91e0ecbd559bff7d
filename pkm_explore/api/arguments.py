"""Users' arguments in one form. Lists may come as tuples, tensors, NumPy arrays or pandas columns."""

import math
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from pkm_explore.errors import UserError
from pkm_explore.models.facts import Fact
from pkm_explore.models.tokenizer import Tokens


def is_many(texts: Any) -> bool:
    """Whether these are several texts. A whole table is refused, as going through it gives its columns' names."""
    if isinstance(texts, Mapping) or hasattr(texts, "to_records"):
        raise UserError(f"Give a text or a list of texts, such as one column, and not a {type(texts).__name__}")
    return isinstance(texts, Iterable) and not isinstance(texts, str | bytes | Tokens)


def as_texts(texts: Any) -> Iterable[str]:
    return texts if is_many(texts) else [texts]


def one_for_each(texts: Any, count: int, name: str) -> list[Any]:
    """One text stands for all of `count` prompts."""
    listed = list(texts) if is_many(texts) else [texts] * count
    if len(listed) != count:
        raise UserError(f"{name} must be one text, or one for each prompt: {count:,}, not {len(listed):,}")
    return listed


def as_list(items: Any) -> list[Any]:
    is_one = not isinstance(items, Iterable) or isinstance(items, str | bytes) or getattr(items, "ndim", 1) == 0
    return [items] if is_one else list(items)


def whole_number(number: Any, name: str) -> int:
    number = number.item() if hasattr(number, "item") and math.prod(number.shape) == 1 else number
    if isinstance(number, bool):  # Python would take it for 0 or 1
        raise UserError(
            f"A {name} is a whole number, not {number}. In place of a mask, give the numbers that it picks: "
            "mask.nonzero()[:, 0] of a tensor, or frame.slot[mask] of a table"
        )
    try:
        return operator.index(number)
    except TypeError:
        raise UserError(f"A {name} is a whole number, not {number!r:.80}") from None


def as_facts(facts: Any) -> list[Fact]:
    """From `Fact`s, tuples like them, or a pandas table with the columns prompt and answer."""
    if hasattr(facts, "to_records"):
        if not {"prompt", "answer"} <= set(facts.columns):
            raise UserError(f"The table needs the columns prompt and answer, and it has {list(facts.columns)!r:.200}")
        columns = facts[[name for name in Fact._fields if name in facts.columns]]
        facts = columns.astype(object).where(columns.notna(), None).itertuples(index=False, name=None)
    if isinstance(facts, str | Fact | Mapping) or not isinstance(facts, Iterable):
        raise UserError(f"Give a list of facts, not one {type(facts).__name__}")
    found = []
    for number, fact in enumerate(facts, 1):
        is_fact = isinstance(fact, tuple | list) and len(fact) in (2, 3)
        if not is_fact or not all(isinstance(part, str) for part in fact[:2]):
            raise UserError(f"Fact {number} must be a Fact(prompt, answer, subject) of texts, not {fact!r:.80}")
        found.append(Fact(*fact))
    return found
