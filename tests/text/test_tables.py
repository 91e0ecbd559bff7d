import csv
import gzip
import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pkm_explore.errors import UserError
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


def test_a_wrong_path_is_named(tmp_path):
    for path, cause in [(tmp_path / "gone.csv", "gone.csv: No such file"), (tmp_path, "is a folder")]:
        with pytest.raises(UserError, match=cause):
            read_table(path, COLUMNS)
