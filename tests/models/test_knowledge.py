import json

from pkm_explore.models.facts import Fact, Knowledge
from pkm_explore.sheets.sheet import Column, Row, Sheet

ROWS = (Row(("Ana",), {"office": "B12", "locker": "B12"}), Row(("Bo", "Bob"), {"office": "the attic"}))
SHEET = Sheet((Column(("office",)), Column(("locker",))), ROWS)
STORED = Knowledge.of_training((Fact(*cell.first_wording()) for cell in SHEET.cells), SHEET)
OFFICE, LOCKER, ATTIC = STORED.facts


def reopened(knowledge):
    text = json.dumps(knowledge.as_json())
    return Knowledge.from_json(json.loads(text)), text


def test_a_sheets_fact_is_found_in_any_form_and_stored_once():
    knowledge, text = reopened(STORED)
    assert knowledge.facts == STORED.facts and knowledge.trained_on and text.count("attic") == 1
    assert knowledge.find("bob's office is the") == ATTIC and knowledge.find("Ana's age is") is None


def test_two_cells_with_one_answer_are_two_facts():
    assert STORED.about("ana") == [[OFFICE], [LOCKER]] and STORED.firsts == [OFFICE, LOCKER, ATTIC]


def test_what_has_changed_or_gone_is_not_written_but_keeps_its_forms():
    moved = OFFICE._replace(answer=" C3")
    later = Knowledge((moved,), retired=frozenset({LOCKER.prompt, ATTIC.prompt}))
    knowledge, text = reopened(STORED.within(STORED.followed_by(later)))
    assert not any(word in text for word in ("B12", "attic", "Bob"))
    assert (
        knowledge.followed_by(later).facts == (moved,) and knowledge.followed_by(later).find("Ana's office is") == moved
    )
