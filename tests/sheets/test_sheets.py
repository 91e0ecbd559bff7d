import tomllib
from pathlib import Path
from random import Random

import pytest

from pkm_explore.errors import UserError
from pkm_explore.sheets.forms import GENERIC_FORMS, alternatives, check_form, settled, words_of
from pkm_explore.sheets.reading import sheet_of
from pkm_explore.sheets.sheet import Sheet
from pkm_explore.sheets.typing_habits import carelessly, with_stray_words
from pkm_explore.sheets.unanswerable import Unanswerable
from pkm_explore.text.tables import TableRow

HEADINGS = ["Country", "Other names", "Capital", "Currency", "Population"]
ROWS = [
    ["the United Kingdom", "UK; Britain", "London", "the pound", ""],
    ["Guinea", "", "Conakry", "", "14 million"],
    ["Papua New Guinea", "", "Port Moresby", "the kina", ""],
    ["Côte d'Ivoire", "", "Yamoussoukro", "the franc", ""],
]


def table(rows=ROWS, headings=HEADINGS):
    return [TableRow(f"row {number}", dict(zip(headings, row, strict=True))) for number, row in enumerate(rows, 2)]


@pytest.fixture(scope="module")
def sheet():
    return sheet_of(table())


def test_alternatives_worked_by_hand():
    form = "[a|b[c|]] {subject}[?|]"
    expected = {f"{start} {{subject}}{end}" for start in ("a", "bc", "b") for end in ("?", "")}
    assert alternatives(form) == expected == {settled(form, Random(seed).choice) for seed in range(200)}


def test_every_shipped_form_is_sound():
    columns = tomllib.loads((Path(__file__).parents[2] / "scripts/scholar_forms.toml").read_text(encoding="utf-8"))
    for form in (*GENERIC_FORMS, *(form for column in columns.values() for form in column["forms"] + column["titles"])):
        check_form(form)
        assert not any("  " in wording or wording != wording.strip() for wording in alternatives(form)), form


def test_an_article_goes_into_an_opening_and_never_into_the_answer(sheet):
    pound = sheet.cells[1]
    assert pound.first_wording() == ("What is the currency of the United Kingdom?", " pound", "the United Kingdom")
    opening = pound.worded("{subject}'s {name} is", "the United Kingdom", "money")
    assert opening == ("The United Kingdom's money is the", " pound", "The United Kingdom")


def test_every_wording_leads_back_to_its_own_cell_however_it_is_typed(sheet):
    chance = Random(0)
    for cell in sheet.cells * 60:
        prompt, _, subject = cell.any_wording(chance)
        assert subject in prompt
        assert sheet.find(prompt) == sheet.find(carelessly(prompt, chance)) == cell, prompt


@pytest.mark.parametrize("prompt", ["What is the currency of Guinea?", "Who rules Guinea?", "Guinea", "?", ""])
def test_a_prompt_that_no_form_makes_has_no_cell(sheet, prompt):
    assert sheet.find(prompt) is None


def test_what_is_unanswerable_is_never_in_the_sheet(sheet):
    unanswerable, chance = Unanswerable(sheet, ["river", "guinea", "capital"]), Random(0)
    for cell in sheet.cells * 40:
        assert sheet.find(unanswerable.about(cell.row, chance)[0]) is None
        assert not sheet.has_subject(unanswerable.about_nobody(cell.column, chance)[1])


def test_stray_words_spare_the_subject_and_what_is_asked():
    for seed in range(200):
        prompt = with_stray_words("What is the capital of New Guinea?", "New Guinea", {"capital"}, ["um"], Random(seed))
        assert "New Guinea" in prompt and {"capital", "um"} <= set(words_of(prompt)) and prompt.endswith("?")


def test_a_sheet_survives_being_stored(sheet):
    assert Sheet.from_json(sheet.as_json()).cells == sheet.cells


def test_a_column_takes_names_and_forms_of_its_own(tmp_path):
    forms = tmp_path / "forms.toml"
    forms.write_text('[Currency]\r\nnames = ["money"]\r\nforms = ["In {subject} you pay with"]', encoding="utf-16")
    sheet = sheet_of(table(), forms)
    assert sheet.cells[1].first_wording()[:2] == ("In the United Kingdom you pay with the", " pound")
    assert sheet.find("whats the money of britain").value == "the pound"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[anthem]\nnames = []", "no column 'anthem'"),
        ("[capital]\nnames = 'seat'", "list of texts"),
        ("[capital]\nforms = ['The seat is']", "exactly once"),
        ("[capital]\nforms = ['[The seat of {subject} is']", "without its partner"),
        ("[capital]\nforms = ['The {seat} of {subject} is']", "a gap other than"),
        ("[capital]\nforms = ['{subject}" + " [a|b|c]" * 20 + "']", "too many alternatives"),
        ("[capital", "not valid TOML"),
    ],
)
def test_a_faulty_file_of_forms_is_refused(tmp_path, text, message):
    (tmp_path / "forms.toml").write_text(text)
    with pytest.raises(UserError, match=message):
        sheet_of(table(), tmp_path / "forms.toml")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([["Peru", "Lima", ""], ["peru", "Cusco", ""]], "row 3.*'Cusco' here, but 'Lima'"),
        ([["", "Lima", ""]], "row 2.*first cell is empty"),
        ([["Peru", "Lima", "often"]], "emphasis must be a number"),
        ([["Peru", "", ""], ["Chile", "n/a", ""], ["Cuba", "NaN", "NaN"]], "holds no facts"),
        ([["Peru", "#REF!", ""]], "row 2.*shows the error #REF!"),
    ],
)
def test_a_faulty_table_is_refused(rows, message):
    with pytest.raises(UserError, match=message):
        sheet_of(table(rows, ["country", "capital", "emphasis"]))


SHOPS = [["North", "Oslo", "1,200.50"], ["South", "Lima", "$300"], ["East", "Pune", ""]]


@pytest.mark.parametrize(
    ("rows", "total"),
    [
        (SHOPS, ["Total", "", "1,500.50"]),
        (SHOPS, ["GRAND TOTAL:", "", "$1500.5"]),
        (SHOPS, ["Total sales", "", "1 500.50"]),
        (SHOPS, ["", "", "1,500.50"]),
        (SHOPS, ["Total", "", ""]),
        ([["North", "Oslo", "1.200,50 €"], ["South", "Lima", "-300 €"]], ["Summe", "-", "900,50 €"]),
    ],
)
def test_a_row_of_totals_changes_nothing(rows, total):
    clean, saved = (sheet_of(table(each, ["shop", "town", "sales"])) for each in (rows, [*rows, total]))
    assert saved.as_json() == clean.as_json() and len(clean.rows) == len(rows)


def test_subtotals_are_left_out_and_a_subject_called_total_is_not():
    rows = [["Shell", "London", "2"], ["Total", "Paris", "3"], ["Subtotal", "", "5"]]
    rows += [["Eni", "Rome", "7"], ["Total Gas", "Lyon", "7"], ["Subtotal", "", "14"], ["Total", "", "19"]]
    sheet = sheet_of(table(rows, ["firm", "town", "ships"]))
    assert [(row.names[0], row.values["ships"]) for row in sheet.rows] == [
        ("Shell", "2"),
        ("Total", "3"),
        ("Eni", "7"),
        ("Total Gas", "7"),
    ]


@pytest.mark.parametrize("row", [["Total", "", "1,501"], ["Total", "all", "1500.50"], ["Average", "", "750.25"]])
def test_a_row_that_may_or_may_not_be_a_subject_is_refused(row):
    with pytest.raises(UserError, match=f"row 5.*'{row[0]}' seems to sum up the other rows"):
        sheet_of(table([*SHOPS, row], ["shop", "town", "sales"]))
