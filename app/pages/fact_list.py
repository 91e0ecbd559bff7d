"""The list on Facts from which to choose a question."""

from pkm_explore.api import Model
from pkm_explore.models.facts import Fact, Knowledge, phrase_of
from pkm_explore.sheets.forms import is_question
from pkm_explore.views.parts import links
from pkm_explore.views.picture import heading, link, note, turn

from .. import address
from ..forms import box, button, form
from ..parts import show
from ..sharing import remembered
from ..visit import Visit

LISTED, MOST_CHARACTERS = 12, 200


def draw(visit: Visit, prompt: str) -> None:
    sought, given = address.short_text("find", ""), visit.original.core.knowledge
    if visit.model.core.knowledge is given:
        found = remembered(_matching, given, sought)
    else:
        found = remembered(_as_edited, visit.model, sought, keep=1)
    hint = "Japan, gold, euro…" if visit.examples else "A word or two"
    search = box("find", "Search the facts", sought, most=MOST_CHARACTERS, hint=hint)
    show("find", heading("The facts"), form(search, button("Find"), kind="inline bare"))
    if not found:
        show("fact-list", note("No fact has those words."))
        return
    first = address.number("rows", len(found), 0)
    page = found[first : first + LISTED]
    turns = (turn(label, "rows", first, by, len(found) - 1) for label, by in (("‹", -LISTED), ("›", LISTED)))
    listed = (link(_unanswered(fact), "current" if fact.prompt == prompt else "", ask=fact.prompt) for fact in page)
    show(
        "fact-list",
        links(*turns, f"<small>{first + 1:,} to {first + len(page):,} of {len(found):,}</small>"),
        f'<nav class="listed">{"".join(listed)}</nav>',
    )


def _unanswered(fact: Fact) -> str:
    return fact.prompt if is_question(fact.prompt) else f"{fact.prompt} …"


def _containing(facts: list[Fact], sought: str) -> list[Fact]:
    for word in sought.casefold().split():
        facts = [fact for fact in facts if word in (fact.prompt + fact.answer).casefold()]
    return facts


def _matching(knowledge: Knowledge, sought: str) -> list[Fact]:
    """Facts about the very thing that is sought come first."""
    own = [wordings[0] for wordings in knowledge.about(sought)]
    found = _containing(knowledge.firsts, sought)
    return [*own, *(fact for fact in found if fact not in own)] if own else found


def _as_edited(model: Model, sought: str) -> list[Fact]:
    """The subjects that the visitor has taught something come first, and forgotten facts are left out."""
    now, taught = model.core.knowledge, model.core.edits.knowledge.by_subject
    own = _containing([wordings[0] for subject in taught for wordings in now.about(subject)], sought)
    found = _matching(model.core.stored_knowledge, sought)
    return [*own, *(fact for fact in found if fact.prompt in now.by_prompt and phrase_of(fact.subject) not in taught)]
