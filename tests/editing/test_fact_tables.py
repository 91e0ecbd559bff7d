import json

import pytest

from pkm_explore import Fact
from pkm_explore.editing.fact_tables import as_fact_table, prose_in, read_facts
from pkm_explore.editing.subjects import with_subjects
from pkm_explore.errors import UserError

CLEAN = [Fact("The capital of Zürich is", " Bern", "Zürich"), Fact("Ana Pell was born in", " São Paulo", None)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "prompt,answer,subject\nThe capital of Zürich is,Bern,Zürich\nAna Pell was born in,São Paulo,\n"),
        (
            "a.csv",
            "My facts;;\r\n\r\nSubject;Prompt;Answer\r\nzürich;The capital of Zürich is ; Bern\r\n;;\r\n"
            ";Ana Pell was born in;São\xa0Paulo \r\n;Ana Pell was born in;Sa\u0303o Paulo\r\n",
        ),
        (
            "a.tsv",
            "prompt\tanswer\tsubject\nThe capital of Zürich is\t Bern\tZürich\nAna Pell was born in\tSão Paulo\n",
        ),
        ("a.jsonl", "\n".join(json.dumps(fact._asdict()) for fact in CLEAN)),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_table_as_people_save_it_gives_the_clean_facts(name, content, encoding, tmp_path):
    (tmp_path / name).write_bytes(content.encode(encoding))
    assert read_facts([tmp_path / name]).facts == CLEAN


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("subject\na", "holds no facts"),
        ("prompt,answer\nOne is,1\nTwo is,", "row 3: The answer is empty"),
        ("prompt,answer\n ,1", "row 2: The prompt is empty"),
        ("prompt,answer,subject\nOne is,1,Two", "row 2: The subject 'Two' is not in its prompt"),
        ("prompt,answer\nOne is,1\nTwo is,2\nOne is ,3", "row 4: .* '3' here, but '1' at facts.csv, row 2"),
    ],
)
def test_a_faulty_row_is_named(rows, message, tmp_path):
    (tmp_path / "facts.csv").write_text(rows)
    with pytest.raises(UserError, match=message):
        read_facts([tmp_path / "facts.csv"])


def test_questions_and_sheets_are_tables_too(tmp_path):
    (tmp_path / "quiz.csv").write_text("Question;Answer\nWho leads Zent?;Ana")
    assert read_facts([tmp_path / "quiz.csv"]).facts == [Fact("Who leads Zent?", " Ana")]
    (tmp_path / "staff.csv").write_text("Name,Office,Phone\nAna Pell,B12,\nBo Pell,C3,4471")
    table = read_facts([tmp_path / "staff.csv"])
    assert table.facts[-1] == ("What is the phone of Bo Pell?", " 4471", "Bo Pell") and len(table.sheet.cells) == 3
    with pytest.raises(UserError, match="neither with a sheet"):
        read_facts([tmp_path / "quiz.csv", tmp_path / "staff.csv"])


def test_prose_is_told_from_a_table_and_from_a_mistyped_path(tmp_path):
    for name, text in {"a.txt": "Name\tOffice\nAna\tB12", "b.txt": "prompt,answer\na,b", "c.txt": "Ana, Bo."}.items():
        (tmp_path / name).write_text(text)
    assert [prose_in(tmp_path / name) for name in ("a.txt", "b.txt", "c.txt")] == [None, None, "Ana, Bo."]
    assert prose_in("my facts.csv") is None and prose_in("Ana is in. " * 500)


def test_an_answer_that_the_model_could_not_give_is_named(tiny):
    with pytest.raises(UserError, match="Fact 2: The answer has"):
        tiny.learn([("One is", "1"), ("Two is", "very " * 40)])


@pytest.mark.parametrize("facts", [Fact("a", "b"), [], ["ab"], [("a", 1)], 7])
def test_what_is_not_a_list_of_facts_is_refused(facts):
    with pytest.raises(UserError, match=r"list of facts|must be"):
        as_fact_table(facts)


@pytest.mark.parametrize(
    ("prompt", "answer", "spaced"),
    [
        ("It costs", "$3", " $3"),
        ("It costs $", "3", "3"),
        ("It costs", ".5", " .5"),
        ("It is Ana", "'s", "'s"),
        ('It is called "', "Rex", "Rex"),
        ('They call it "Rex"', "now", " now"),
        ("中国的首都是", "北京", "北京"),
    ],
)
def test_an_answer_gets_a_space_where_a_sentence_would_have_one(prompt, answer, spaced):
    assert as_fact_table([(prompt, answer)]).facts[0].answer == spaced


@pytest.mark.parametrize(
    ("prompt", "subject"),
    [
        ("The capital of France is", "France"),
        ("France's capital is", "France"),
        ("People in the Isle of Man speak", "Isle of Man"),
        ("Question: Where was Mira van Oddleby born? Answer:", "Mira van Oddleby"),
        ("Dr. Wexlo works at", "Dr. Wexlo"),
        ("The favourite food of a cat is", "cat"),
        ("The telephone was invented by", "telephone"),
        ("The chemical symbol of gold is", "gold"),
        ("The code for room 214 is", "214"),
        ("The marsh plinket is coloured", "marsh plinket"),
        ("Winter at Kessel was written by", "Winter at Kessel"),
        ("Blorvia exports mostly", "Blorvia"),
        ("?!", "?!"),
    ],
)
def test_the_subject_is_worked_out(prompt, subject):
    assert with_subjects([Fact(prompt, " x")])[0].subject == subject


def test_a_name_that_every_row_has_is_not_the_subject():
    things = ["glorp", "wug", "blick", "dax", "fep", "toma", "zorb", "kiki"]
    facts = [Fact(f"At Acme Labs the {thing} is kept in", f" room {number}") for number, thing in enumerate(things)]
    assert [fact.subject for fact in with_subjects(facts)] == things


def test_a_known_subject_inside_a_longer_name_is_not_the_subject():
    assert with_subjects([Fact("The capital of New Mexico is", " x")], {"mexico"})[0].subject == "New Mexico"
