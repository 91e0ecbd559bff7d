"""Worked examples: findings in the shipped models, in the order of a tour. Tests check each against its model."""

from typing import Any, NamedTuple


class Example(NamedTuple):
    question: str
    finding: str
    link: dict[str, Any]
    """The view that shows it."""

    def choice(self, number: int) -> dict[str, Any]:
        return {"page": "", **self.link, "example": number, "afresh": True}


FALLBACK: dict[str, Any] = {"text": "The river flows north past the old city and into the sea."}

_VOYAGE = "She sailed from the United States to New Zealand in 1893."
_LION = "A lion is larger than a cat, but smaller than a horse."

EXAMPLES = {
    "tiny": [
        Example(
            "How does it know what follows “United”?",
            "Slots that fire on “United” promote States and Kingdom. Those two get 92%, and without the memory 3%.",
            {"text": _VOYAGE, "token": 6},
        ),
        Example(
            "Are “World” and “world” the same to it?",
            "No: “world” stays pale, as the two share no slot. Only “World” makes it expect “War”.",
            {"text": "In 1945, the Second World War ended, and the rest of the world began to rebuild.", "token": 6},
        ),
        Example(
            "Which slot knows that “larger” wants “than”?",
            "Slot 1635. Orange marks the tokens that read it: “larger” does, yet “smaller” does not.",
            {"text": _LION, "token": 4, "slot": 1635},
        ),
        Example(
            "How was that slot found?",
            "Slot 1635 is row 12, column 99. Each half of the query chose one of them, and their scores were added.",
            {"page": "lookup", "text": _LION, "token": 4, "step": 5},
        ),
        Example(
            "What else fires it?",
            "“other” and “greater”, which can also come before “than”. Every head has its own way to reach it.",
            {"page": "slots", "text": _LION, "token": 4, "slot": 1635},
        ),
        Example(
            "What if it is silenced?",
            "With that one slot of 16,384 silenced, “than” falls from 33% to 5%.",
            {"page": "edit", "text": _LION, "token": 4, "slots": 1635},
        ),
        Example(
            "Are all the slots used?",
            "Yes, though not equally. Further down, Play shows how that came about in training.",
            {"page": "model"},
        ),
    ],
}
