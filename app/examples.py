"""Worked examples: findings in the shipped models, in the order of a tour. Tests check each against its model."""

from typing import Any, NamedTuple


class Example(NamedTuple):
    question: str
    finding: str
    link: dict[str, Any]
    """The view that shows it."""


FALLBACK: dict[str, Any] = {"text": "The river flows north past the old city and into the sea."}

EXAMPLES: dict[str, list[Example]] = {}
