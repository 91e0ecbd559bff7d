"""Holds the teacher's guide to the model, the slides and the lessons."""

import re
from itertools import groupby
from urllib.parse import parse_qsl, urlsplit

import pytest

from app.examples import EXAMPLES
from pkm_explore.analysis.evaluation import Usage
from pkm_explore.analysis.reading.token_report import report_token
from pkm_explore.course.checking import all_exercises
from pkm_explore.course.markup import to_html
from pkm_explore.course.materials import NOTEBOOKS, lessons
from pkm_explore.course.slides import minutes_elapsed, read_slides
from pkm_explore.views.charts import percent

KIT = NOTEBOOKS / "kit"
GUIDE = (KIT / "guide.md").read_text(encoding="utf-8")
LINKS = dict(re.findall(r"^\[(\w+)\]: (\S+)", GUIDE, re.MULTILINE))


def says(words):
    return words in " ".join(GUIDE.split())


def linked(name):
    return dict(parse_qsl(urlsplit(LINKS[name]).query))


def prompt_of(model, name):
    """The link's text, as far as its chosen token."""
    return "".join(model.trace(linked(name)["text"]).tokens[: int(linked(name)["token"]) + 1])


def chance(model, prompt, *tokens):
    return percent(sum(share for token, share in model.predict(prompt, 50) if token in tokens))


def test_the_demonstration_reads_the_slots_that_it_names(tiny):
    trace = tiny.trace(prompt_of(tiny, "united"))
    report = report_token(tiny.slots(), trace.ids, trace, len(trace.ids) - 1)
    assert says(
        f"“{report.token.strip()}” reads {len(report.found)} slots, and the strongest is {report.found[0].slot}"
    )
    _, shares, without = zip(*(row for row in report.predictions if row.token in (" Kingdom", " States")), strict=True)
    assert says(f"get {sum(shares):.0%} together, and {sum(without):.0%} with the memory silenced")

    lion = tiny.trace(linked("lion")["text"])
    weights = lion.weight_on(int(linked("lion")["slot"]))
    assert [token for token, weight in zip(lion.tokens, weights, strict=True) if weight] == [" larger"]

    steps = tiny.lookup(prompt_of(tiny, "lookup"), head=int(lion.weights[4, :, 0].argmax()))
    row, column = divmod(int(steps.slots[0]), 128)
    assert says(f"row {row}, column {column}, and wins after {steps.scored.sum()} sums")

    slot = tiny.slot(int(linked("slot")["slot"]))
    assert slot.promotes[0][0] == " than" and {context.token for context in slot.strongest} == {" larger"}
    assert says("“other” has {[ other]:.0%} and “larger” only {[ larger]:.0%}".format(*[dict(slot.fires_on)] * 2))

    index = tiny.slots().index
    usage = Usage.of(index.slot_weights)
    assert usage.dead == 0 and says(f"dead in {index.tokens:,} tokens, and the KL from even use is {usage.kl:.2f}")


def test_the_demonstration_s_edits_do_what_it_says(tiny):
    lion, slots = prompt_of(tiny, "silence"), [int(linked("silence")["slots"])]
    before, silenced, boosted = (chance(tiny.boost(slots, factor), lion, " than") for factor in (1, 0, 3))
    assert says(f"falls from {before} to {silenced}. Click *× 3*, and it rises to {boosted}")

    voyage, slots = prompt_of(tiny, "spare"), [int(linked("spare")["slots"])]
    assert says(f"still get {chance(tiny.silence(slots), voyage, ' Kingdom', ' States')}")
    five = [slot for slot, _ in tiny.trace(voyage).strongest(-1)[:5]]
    assert says(f"first choice becomes “{tiny.silence(five).predict(voyage)[0][0].strip()}”")

    lesson = linked("teach")
    taught = tiny.teach(lesson["prompt"], " " + lesson["answer"], [lesson["keep"]])
    prompts = [lesson[name] for name in ("prompt", "keep", "check")]
    assert [tiny.predict(prompt)[0][0] for prompt in prompts] == [" States"] * 3
    assert [taught.predict(prompt)[0][0] for prompt in prompts] == [" Kingdom", " States", " Kingdom"]


def test_the_demonstration_of_scholar_follows_its_tour(scholar):
    last = re.search(r"Follow it as far as “(.*?)”", GUIDE)[1]
    assert last in [example.question for example in EXAMPLES[linked("scholar")["model"]]]
    assert scholar.generate(linked("mountain")["ask"], 8, temperature=0).startswith(" I don't know")


def test_the_lecture_s_plan_is_that_of_the_slides():
    slides = read_slides(KIT / "slides.md")
    parts = [slides[1].part, *(slide.part for slide in slides[1:])]  # the title belongs to the first part
    shown, ends = 0, minutes_elapsed(slides)
    for part, members in groupby(parts):
        first, shown = shown, shown + len(list(members))
        start, end = ends[first] - slides[first].minutes, ends[shown - 1]
        assert says(f"| {start} to {end} | {first + 1} to {shown} | {part} |")
    for link in re.findall(r"http://localhost[^)]+", "".join(slide.body for slide in slides)):
        assert link in LINKS.values()


def test_the_short_path_takes_ninety_minutes():
    slides, path = read_slides(KIT / "slides.md"), GUIDE.split("## A short path")[1].split("\n## ")[0]
    assert sum(map(int, re.findall(r"^\| (\d+) \|", path, re.MULTILINE))) == 90
    shown = re.findall(r"\| (\d+) \| Slides? (\d+)(?: to (\d+))?:", path)
    assert len(shown) == 3
    for minutes, first, last in shown:
        assert sum(slide.minutes for slide in slides[int(first) - 1 : int(last or first)]) == int(minutes)


def test_each_lesson_has_its_minutes_in_the_guide_and_a_quiz_with_answers():
    sections = re.split(r"^#+ ", (KIT / "quizzes.md").read_text(encoding="utf-8"), flags=re.MULTILINE)

    def items(heading):
        (section,) = (section for section in sections if section.startswith(heading))
        return len(re.findall(r"^\d\. ", section, re.MULTILINE))

    assert len(lessons()) == 11
    for lesson in lessons():
        assert re.search(rf"^\| {lesson.number}\. [^|]+\| {lesson.minutes} \|", GUIDE, re.MULTILINE), lesson
        assert 4 <= items(f"Quiz {lesson.number}:") == items(f"Answers to quiz {lesson.number}\n") <= 5


def test_the_guide_s_own_check_tells_right_from_wrong():
    scope = {}
    exec(re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1], scope)
    assert scope["slot_number"].judge(lambda i, j, n: i * n + j)
    assert scope["slot_number"].judge(lambda i, j, n: j * n + i).status == "wrong"
    assert set(re.findall(r"--assignment (\w+)", GUIDE)) <= set(all_exercises())


@pytest.mark.parametrize("page", sorted(KIT.glob("*.md")), ids=lambda page: page.name)
def test_links_stay_within_the_kit(page):
    for link in re.findall(r'href="(?!http)([^"]*)"', to_html(page.read_text(encoding="utf-8"))):
        name, _, heading = link.partition("#")
        target = KIT / name.replace(".html", ".md") if name else page
        assert ".." not in name and target.is_file(), link
        assert not heading or f'id="{heading}"' in to_html(target.read_text(encoding="utf-8")), link
