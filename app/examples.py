"""Worked examples: findings in the shipped models, in the order of a tour. Tests check each against its model."""

import json
from pathlib import Path
from typing import Any, NamedTuple


class Example(NamedTuple):
    question: str
    finding: str
    link: dict[str, Any]
    """The view that shows it."""
    invites_edit: bool = False
    """The finding asks for a press of Silence or Teach, so it stays true after one."""

    def choice(self, number: int) -> dict[str, Any]:
        return {"page": "", **self.link, "example": number, "unedited": 1, "afresh": True}


SCHOLAR_TOUR = Path(__file__).with_name("scholar_tour.json")  # written by scripts/scholar_tour.py

FALLBACK: dict[str, Any] = {"text": "The river flows north past the old city and into the sea."}

FIRST_QUESTION = "The capital of Australia is"

_CAPITAL = f"{FIRST_QUESTION} Canberra."
VOYAGE = "She sailed from the United States to New Zealand in 1893."
_LION = "A lion is larger than a cat, but smaller than a horse."
_AGE = "She died at the age of 66 in the south of France, after years of illness."
_DOCTOR = "The doctor prescribed a new drug."
_TO_FACTS = Example(
    "Can a memory hold facts?",
    "Yes. Open scholar below, which learned its facts in training, and ask it for a capital.",
    {"page": "facts"},
)

EXAMPLES = {
    "scholar": [Example(**step) for step in json.loads(SCHOLAR_TOUR.read_bytes())],
    "tiny": [
        Example(
            "How does it know what follows “United”?",
            "Slots that fire on “United” promote States and Kingdom. Those two get 92%, or 3% with the memory "
            "silenced.",
            {"text": VOYAGE, "token": 6},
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
        _TO_FACTS,
    ],
    "distilgpt2": [
        Example(
            "Is one “of” like another?",
            "No. Only the “of” in “at the age of” reads slot 14559, which promotes numbers. Click the other two.",
            {"text": _AGE, "token": 5},
        ),
        Example(
            "Does “bank” read different slots by a river?",
            "Partly. This “bank” leans on a slot for stocks, and the one by the river on one for mountains and roads.",
            {"text": "The company borrowed money from the bank. They fished from the river bank.", "token": 6},
        ),
        Example(
            "Does it know that a medicine comes next?",
            "Slot 13926 fires in text about medicines, and promotes injections and aspirin.",
            {"text": _DOCTOR, "token": 2, "slot": 13926},
        ),
        Example(
            "How was that slot found?",
            "Slot 13926 is row 108, column 102. Each half of the query chose one of them, and their scores were added.",
            {"page": "lookup", "text": _DOCTOR, "token": 2, "head": 7, "step": 5},
        ),
        Example(
            "What else fires it?",
            "Commas and “and”, where the next word will name a drug. It follows the meaning, not one word.",
            {"page": "slots", "text": _DOCTOR, "token": 2, "slot": 13926},
        ),
        Example(
            "What if it is boosted?",
            "At 30 times its size the first choice is “ib”, as in ibuprofen, and then the text falls apart.",
            {"page": "edit", "text": _DOCTOR, "token": 2, "slots": 13926, "factor": 30},
        ),
        Example(
            "Can it learn a new fact?",
            "Press Teach, then see whether the other capitals stayed as they were.",
            {"page": "edit", "tab": "teach"},
            invites_edit=True,
        ),
        Example(
            "Are all the slots used?",
            "Nearly all, but a few are read far more than the rest.",
            {"page": "model"},
        ),
        _TO_FACTS,
    ],
    "atlas": [
        Example(
            "Which token fetches the fact?",
            "“Australia” does. Each of its four heads leans on one slot that was written for it.",
            {"text": _CAPITAL, "token": 3},
        ),
        Example(
            "What does “capital” read?",
            "Only empty slots. Most of this memory is empty, so that it leaves other text alone.",
            {"text": _CAPITAL, "token": 1},
        ),
        Example(
            "Can one fact be taken out?",
            "Press Silence. Canberra goes, with the other facts about Australia, while Austria keeps Vienna.",
            {"page": "facts", "ask": FIRST_QUESTION},
            invites_edit=True,
        ),
        Example(
            "What does one slot hold?",
            "A part of every fact about one subject. The layers above pick out the one that was asked for.",
            {"page": "slots", "text": _CAPITAL, "token": 3},
        ),
        Example(
            "How much of the memory is written?",
            "Under 5% of it, all in the top left quarter of the grid.",
            {"page": "model"},
        ),
    ],
}
