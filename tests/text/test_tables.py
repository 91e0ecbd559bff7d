import csv
import datetime
import gzip
import io
import json

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pkm_explore.errors import UserError
from pkm_explore.text import tables
from pkm_explore.text.spreadsheets import without_formulas
from pkm_explore.text.tables import read_table, read_uploaded_table

COLUMNS, OPTIONAL = ("prompt", "answer"), ("subject",)
FACTS = [
    {"prompt": "Togo, in Africa, is run from", "answer": "Lomé", "subject": "Togo"},
    {"prompt": "Gold's number is", "answer": "79", "subject": ""},
]
TABLES = {
    "plain.csv": (
        'prompt,answer,subject\n"Togo, in Africa, is run from",Lomé,Togo\nGold\'s number is,79\n',
        ["row 2", "row 3"],
    ),
    "titled.csv": (
        '"My facts\nof 2026";;;\n;;;\nid; Answer ;PROMPT;Subject\n1;Lomé;Togo, in Africa, is run from;Togo\n\n'
        "2;79;Gold's number is;\n",
        ["row 4", "row 6"],
    ),
    "full title.csv": (
        "sep=;\nFacts;by;me\nprompt;answer;subject\nTogo, in Africa, is run from;Lomé;Togo\nGold's number is;79;\n",
        ["row 3", "row 4"],
    ),
    "tabs.tsv": (
        "prompt\tanswer\tsubject\nTogo, in Africa, is run from\tLomé\tTogo\nGold's number is\t79\t",
        ["row 2", "row 3"],
    ),
    "markdown.txt": (
        "| prompt | answer | subject |\n|:--- | ---: | :-: |\n| Togo, in Africa, is run from | Lomé | Togo |\n"
        "| Gold's number is             | 79   |      |\n\nThat is all.",
        ["row 3", "row 4"],
    ),
    "trailing comma.csv": (
        ',prompt,answer,subject,\n0,"Togo, in Africa, is run from",Lomé,Togo,\n1,Gold\'s number is,79,,\n',
        ["row 2", "row 3"],
    ),
    "lines.jsonl": (
        json.dumps(FACTS[0]) + '\n\n{"Prompt": "Gold\'s number is", "answer": 79, "tags": []}\n',
        ["line 1", "line 3"],
    ),
    "list.json": (
        json.dumps([FACTS[0], {}, FACTS[1] | {"answer": 79, "subject": None}], indent=1, ensure_ascii=False),
        ["record 1", "record 3"],
    ),
}


def read(name, content, **options):
    return read_uploaded_table(name, content.encode(), COLUMNS, OPTIONAL, **options)


def read_all(name, data):
    return read_uploaded_table(name, data, None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("name", TABLES)
def test_every_way_of_saving_gives_the_same_cells_at_the_places_the_user_sees(name, encoding, tmp_path):
    content, places = TABLES[name]
    (tmp_path / name).write_bytes(content.replace("\n", "\r\n").encode(encoding))
    expected = [(f"{name}, {place}", cells) for place, cells in zip(places, FACTS, strict=True)]
    assert read_table(tmp_path / name, COLUMNS, OPTIONAL) == expected


@pytest.mark.parametrize("name", ["plain.csv", "lines.jsonl", "list.json"])
def test_a_table_copied_with_its_markdown_fence(name):
    assert [row.cells for row in read(name, f"```data\n{TABLES[name][0].strip()}\n```\n")] == FACTS


cells = st.text(' ab,;"\né', max_size=6).filter(str.strip)


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=4), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_comes_back_with_its_spaces(rows, separator):
    out = io.StringIO()
    csv.writer(out, delimiter=separator).writerows([COLUMNS, *rows])
    found = read("a.csv", out.getvalue())
    assert [(row.cells["prompt"], row.cells["answer"]) for row in found] == rows
    assert [row.place for row in found] == [f"a.csv, row {number + 2}" for number in range(len(rows))]


def test_json_values_come_as_they_were_written():
    (row,) = read("a.json", '[{"prompt": 1.50, "answer": true, "subject": NaN}]')
    assert row.cells == {"prompt": "1.50", "answer": "true", "subject": ""}
    (row,) = read("a.json", '[{"prompt": 0.0000005, "answer": 1e5, "subject": "\'=as it is"}]')
    assert row.cells == {"prompt": "0.0000005", "answer": "1e5", "subject": "'=as it is"}


@given(st.text("'=-; \"a", min_size=1, max_size=6).filter(str.strip))
def test_a_cell_that_we_guarded_against_formulas_comes_back_as_it_was(cell):
    out = io.StringIO()
    csv.writer(out).writerows([COLUMNS, ["The sign is", without_formulas(cell)]])
    assert read("not-learned.csv", out.getvalue())[0].cells["answer"] == cell


STAFF = [{"Who": "Ada", "Office": "B 1, left", "Phone": ""}, {"Who": "Bo", "Office": "C 2", "Phone": "0123"}]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'Who,Office,Phone\nAda,"B 1, left"\nBo,C 2,0123\n'),
        ("a.csv", "Staff, spring 2026\n\nWho;Office;Phone;\nAda;B 1, left;;\nBo;C 2;0123;\n"),
        ("a.csv", 'Staff,,,2026\n,Who,Office,Phone\n0,Ada,"B 1, left",\n1,Bo,C 2,0123\n'),
        ("a.txt", "|Who|Office|Phone|\n|-|-|-|\n|Ada|B 1, left||\n|Bo|C 2|0123|"),
        ("a.jsonl", '{"Who": "Ada", "Office": "B 1, left"}\n{"phone": "0123", "who": "Bo", "Office": "C 2"}'),
    ],
)
def test_every_column_is_read_in_order_below_any_title(name, content):
    found = [[(key.title(), cell) for key, cell in row.cells.items()] for row in read_all(name, content.encode())]
    assert found == [list(row.items()) for row in STAFF]


def test_subjects_under_an_empty_corner_are_kept():
    found = read_all("a.csv", b",Office\nAda,B 1\nBo,C 2\n")
    assert [list(row.cells.values()) for row in found] == [["Ada", "B 1"], ["Bo", "C 2"]]


def workbook(rows, formats=()):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    for place, number_format in dict(formats).items():
        book.active[place].number_format = number_format
    book.create_sheet("Notes").append(["a", "b"])
    book.save(file)
    return file.getvalue()


def test_a_workbook_is_read_as_excel_shows_it():
    typed = ['"B", left;\tup', 79, 0.1 + 0.2, 5e-7, 123, 0.155, 1234.5, datetime.date(2026, 2, 1), datetime.time(9, 30)]
    rows = [["Staff"], [], ["Who", *(f"Fact\n{n}" for n in range(9))], ["Ada", *typed]]
    notes, data = [], workbook(rows, {"F4": "00000", "G4": "0.0%", "H4": "#,##0.00"})
    (row,) = read_uploaded_table("a.xlsx", data, None, notify=notes.append)
    shown = ["Ada", typed[0], "79", "0.3", "0.0000005", "00123", "15.5%", "1,234.50", "2026-02-01", "09:30"]
    assert list(row.cells.values()) == shown and row.place == "a.xlsx, row 4" and "Fact 0" in row.cells
    assert notes == ["a.xlsx has several sheets. Only 'Sheet' was read."]


@pytest.mark.parametrize(
    ("cell", "cause"), [("=1+1", "B2 has a formula but no result"), ("#N/A", "B2 shows the error")]
)
def test_a_workbooks_cell_without_a_value_is_named(cell, cause):
    with pytest.raises(UserError, match=cause):
        read_all("a.xlsx", workbook([["Who", "Office"], ["Ada", cell]]))


def test_a_long_cell_is_read_and_the_csv_module_is_left_as_it_was():
    limit = csv.field_size_limit()
    assert len(read("a.csv", f'prompt,answer\n"{"a" * (limit + 1)}",b')[0].cells["prompt"]) == limit + 1
    assert csv.field_size_limit() == limit


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "Facts\nprompt;reply\na;b", r"no column 'answer' \(it has 'prompt', 'reply'\)"),
        ("a.csv", "Facts\nquestion;reply\na;b", r"no column 'prompt' \(it has 'question', 'reply'\)"),
        ("a.jsonl", '{"prompt": "a"}\n{"reply": "b"}', r"no column 'answer' \(it has 'prompt', 'reply'\)"),
        ("a.jsonl", '{"prompt": "a", "answer": ["b"]}', "line 1 has .* one text or number"),
        ("a.csv", "prompt,answer\nIn Paris, France,yes", "row 2 has 3 cells"),
        ("a.csv", "prompt,answer\n,\n", "empty"),
        ("a.csv", "", "empty"),
        ("a.xlsx", "PK", "save it as CSV"),
        ("a.ods", "PK", "save it as CSV"),
        ("a.csv", "prompt,answer,\nThe capital is,Washington, DC", "row 2 has 'DC' in column 3, which has no name"),
        ("a.csv", "prompt,answer,,note\nThe capital is,Washington, DC,", "row 2 has 'DC' in column 3"),
        ("a.txt", "|prompt|answer|\n|-|-|\n|a|b|c|", "row 3 has 'c' in column 4.* backslash"),
        ("a.md", "x", r"use a \.csv"),
    ],
)
def test_a_bad_table_gets_its_name_and_the_cause(name, content, cause):
    with pytest.raises(UserError, match=f"{name}: .*{cause}"):
        read(name, content)


def test_the_limit_is_exact_and_stops_the_reading():
    assert len(read("a.csv", "prompt,answer\n" + "a,b\n\n" * 3, most_rows=3)) == 3
    damaged_at_the_end = gzip.compress(b"prompt,answer\n" + b"a,b\n" * 100_000)[:-8]
    with pytest.raises(UserError, match="limit of 3 rows"):
        read_uploaded_table("a.csv.gz", damaged_at_the_end, COLUMNS, most_rows=3)


def test_a_file_has_a_limit_too_and_is_not_read_past_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MOST_ROWS", 3)
    (tmp_path / "a.csv").write_bytes(b"prompt,answer\n" + b"a,b\n" * 100_000 + b"\0")
    with pytest.raises(UserError, match="limit of 3 rows"):
        read_table(tmp_path / "a.csv", COLUMNS)


def test_a_wrong_path_is_named(tmp_path):
    for path, cause in [(tmp_path / "gone.csv", "gone.csv: No such file"), (tmp_path, "is a folder")]:
        with pytest.raises(UserError, match=cause):
            read_table(path, COLUMNS)
