"""Learn a table of the visitor's own facts, and name those that did not take."""

from collections.abc import Sequence
from typing import NamedTuple

from pkm_explore.api import Model
from pkm_explore.editing.fact_tables import read_uploaded_facts
from pkm_explore.errors import UserError
from pkm_explore.models.facts import Fact
from pkm_explore.views.picture import escape, link, note
from pkm_explore.wording import counted

from ..edits import Edit, Edited
from ..fields import Fields
from ..forms import button, file_chooser, form, setting
from ..jobs import Progress, SlowWork
from ..parts import show, table
from ..visit import Visit

MOST_ROWS = 100
EXAMPLE = "name,office,telephone\nAda Moreno,B12,4471\nTom Okafor,C3,4409"


class TableReview(NamedTuple):
    failed: list[Fact]
    lost: list[Fact]
    """Earlier wordings that no longer get a stored answer."""


def draw(visit: Visit) -> None:
    about = (
        f"A sheet of up to {MOST_ROWS} rows, with subjects in its first column and a column for each kind of fact, as "
        "below. Or a table with the columns prompt and answer, and perhaps subject. A full table can take minutes."
    )
    show(
        "own-facts",
        note(about),
        f'<p class="written">{escape(EXAMPLE)}</p>',
        form(
            file_chooser("A table, as CSV or .xlsx", at_once=False),
            setting("encoding", "Encoding, such as utf-8 or cp1250", "worked out from the file"),
            button("Learn these facts", "learn_table", "primary", slow=True),
            kind="inline",
        ),
    )
    review = visit.review
    show("table-review", _outcome(review) if isinstance(review, TableReview) else "")


def _outcome(review: TableReview) -> str:
    parts = []
    for title, facts in (("Not learned", review.failed), ("Earlier wordings that lost their answers", review.lost)):
        if facts:
            rows = ([link(fact.prompt, ask=fact.prompt), escape(fact.answer)] for fact in facts)
            parts.append(table([title, "Answer"], rows))
    return "".join(parts)


def _learn(before: Model, fields: Fields) -> Edited | SlowWork:
    (name, content), guesses = fields.file(), list[str]()
    encoding = fields.text("encoding").strip() or None
    try:
        facts = read_uploaded_facts(name, content, MOST_ROWS, encoding, guesses.append)
    except UserError as error:
        raise UserError(error.pointing_to({"encoding": "the Encoding box"})) from error

    def learn(progress: Progress) -> Edited:
        after = before.learn(facts, progress=progress)
        learned, review = _review(before, after, facts.facts)
        message = f"The model learned {len(learned)} of {counted(len(facts.facts), 'fact')}."
        if review.lost:
            message += f" {counted(len(review.lost), 'earlier wording')} stopped working."
        if review.failed or review.lost:
            message += " See the list at the foot of Facts."
        if guesses:
            message += f" {' '.join(guesses)} To try another, press Undo and name it in the Encoding box."
        first = (learned or review.failed)[0]
        return Edited(after, {"go": {"ask": first.prompt, "find": ""}, "message": message}, review)

    return SlowWork(f"Learning {counted(len(facts.facts), 'fact')}", learn)


def _review(before: Model, after: Model, facts: Sequence[Fact]) -> tuple[list[Fact], TableReview]:
    holds = dict(zip(facts, after.knows(facts), strict=True))
    answered = after.core.knowledge.by_prompt
    learned = [fact for fact in holds if holds[fact]]
    failed = [fact for fact in holds if not holds[fact]]
    return learned, TableReview(failed, [fact for fact in before.facts if fact.prompt not in answered])


EDITS: dict[str, Edit] = {"learn_table": _learn}
