import re

import pytest
import torch

from pkm_explore.course.materials import NOTEBOOKS
from pkm_explore.course.slide_figures import exhibits
from pkm_explore.course.slides import _filled, minutes_elapsed, read_slides, write_slides
from pkm_explore.errors import UserError
from pkm_explore.memory import ProductKeyMemory, explain_lookup, flat_topk

pytestmark = pytest.mark.slow
SOURCE = NOTEBOOKS / "kit" / "slides.md"
SLIDES = read_slides(SOURCE)
SMALL = "# One\n\nNotes (1 min):\nA secret.\n\n---\n## Two\n\nAsked.\n\n. . .\n\nAnswered.\n\nNotes (2 min):\n"
SMALL += "\n---\n## Three\n\nNotes (1 min):\n"

# Whatever reaches the footer or the margins, or lies over the next thing down, or is too wide for its own box.
OVERFLOWS = """() => pages.flatMap((page, number) => {
  show(number, 99);
  const box = (element) => element.getBoundingClientRect();
  const [slide, footer] = [box(page.querySelector(".slide")), box(page.querySelector("footer"))];
  const parts = [...page.querySelectorAll("h1, h2, .step > div > *")];
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.bottom > b.top + 1;
  const faulty = (part, at) =>
    box(part).bottom > footer.top || box(part).right > slide.right - 50 || part.scrollWidth > part.clientWidth + 2 ||
    parts.slice(at + 1).some((later) => overlap(box(part), box(later)));
  return parts.filter(faulty).map((part) => `slide ${number + 1}: ${part.textContent.slice(0, 40)}`);
})"""


def slide(title):
    return next(slide for slide in SLIDES if title in slide.title)


@pytest.fixture
def small_deck(tmp_path):
    (tmp_path / "small.md").write_text(SMALL, encoding="utf-8")
    write_slides(tmp_path / "small.md", tmp_path / "my slides.html")
    return tmp_path / "my slides.html"


@pytest.fixture
def open_file(browser):
    """A page may load nothing but its own file, and raise no error."""
    context, faults = browser.new_context(viewport={"width": 1280, "height": 720}, offline=True), []
    context.on("weberror", lambda error: faults.append(error.error))

    def opened(path, fragment=""):
        context.on("request", lambda sent: sent.url.startswith((path.as_uri(), "data:")) or faults.append(sent.url))
        page = context.new_page()
        page.goto(path.as_uri() + fragment)
        return page

    yield opened
    context.close()
    assert not faults


def test_the_lecture_takes_ninety_minutes_and_every_slide_has_notes():
    lecture = [slide for slide in SLIDES if not slide.part.startswith("Extra")]
    assert sum(slide.minutes for slide in lecture) == 90
    assert minutes_elapsed(SLIDES)[len(lecture) - 1 : len(lecture) + 1] == [90, SLIDES[len(lecture)].minutes]
    assert all(len(slide.notes.split()) > 8 for slide in SLIDES)


def test_the_search_on_the_slide_is_exact():
    scope = {}
    exec(re.search(r"```python\n(.*?)```", slide("The whole search").body, re.DOTALL)[1], scope)
    a, b = torch.randn(2, 20)
    assert torch.equal(scope["search"](a, b, 5)[1], flat_topk(a, b, 5).slots)


def test_the_table_of_costs_is_what_the_library_counts():
    for n in (128, 512, 1024):
        steps = explain_lookup(ProductKeyMemory(1, n, heads=1, k=32, key_dim=128).eval(), torch.ones(1))
        assert f"| {n * n:,} | {steps.flat_operations:,} | {steps.operations:,} |" in slide("The cost").body


def test_normalising_revives_slots_as_the_notes_say():
    none, batch, sphering = (int(exhibits()[f"usage_{norm}"].split("%")[0]) for norm in ("none", "batch", "sphering"))
    assert none + 15 < batch < sphering


def test_a_value_stays_text():
    assert _filled("{{token}}", {"token": "<b>*$x$*"}) == "<p>&lt;b&gt;*$x$*</p>\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"", "holds no slides"),
        (b"\xff\xfe", "UTF-8"),
        (b"Words\n\nNotes (1 min):", "slide 1: begin with a heading"),
        (b"# A\n\nNotes (1 min):\n---\n## B\n", "slide 2: it needs one line"),
        (b"# A\n\n{{teapot}}\n\nNotes (1 min):", "no figure or number called 'teapot'"),
        (b"# A\n\n{{results teapot}}\n\nNotes (1 min):", "no runs of an experiment 'teapot'"),
    ],
)
def test_a_faulty_source_is_explained_and_the_old_slides_are_kept(tmp_path, text, message):
    (source := tmp_path / "slides.md").write_bytes(text)
    (built := tmp_path / "slides.html").write_text("old")
    with pytest.raises(UserError, match=message):
        write_slides(source, built)
    assert built.read_text() == "old"


def test_the_source_is_never_written_over(tmp_path):
    (source := tmp_path / "slides.md").write_text(SMALL)
    for path in (source, tmp_path, tmp_path / "missing/slides.html"):
        with pytest.raises(UserError, match="Cannot write"):
            write_slides(source, path)
    assert source.read_text() == SMALL


@pytest.mark.browser
def test_the_lecture_opens_offline_fits_its_slides_and_prints(tmp_path, open_file):
    write_slides(SOURCE, tmp_path / "slides.html")
    page = open_file(tmp_path / "slides.html")
    assert not re.search(r"\{\{|\$|\|\|\|", " ".join(page.locator(".page").all_text_contents()))
    assert page.evaluate(OVERFLOWS) == []
    assert len(re.findall(rb"/Type /Page\b", page.pdf(prefer_css_page_size=True))) == len(SLIDES)
    page.keyboard.press("n")
    assert len(re.findall(rb"/Type /Page\b", page.pdf(prefer_css_page_size=True))) == len(SLIDES)


@pytest.mark.browser
def test_keys_reveal_steps_and_move_the_address(small_deck, open_file):
    page = open_file(small_deck)
    presses = [("ArrowLeft", 1, False), ("ArrowRight", 2, False), ("PageDown", 2, True), ("Space", 3, False)]
    presses += [("PageDown", 3, False), ("PageUp", 2, True), ("Home", 1, False), ("End", 3, False)]
    for key, number, answered in presses:
        page.keyboard.press(key)
        assert page.evaluate("location.hash") == f"#{number}"
        assert page.get_by_text("Answered.").is_visible() == answered
    page.keyboard.press("b")
    assert not page.get_by_text("Three").is_visible()
    for fragment, title in (("#2", "Two"), ("#99", "Three"), ("#nonsense", "One")):
        assert open_file(small_deck, fragment).get_by_text(title, exact=True).is_visible()


@pytest.mark.browser
def test_a_slide_is_scaled_to_the_window(small_deck, open_file):
    page = open_file(small_deck)
    page.set_viewport_size({"width": 640, "height": 700})
    page.wait_for_function("document.querySelector('.slide').getBoundingClientRect().width === 640")
    assert page.locator(".current .slide").bounding_box() == {"x": 0, "y": 170, "width": 640, "height": 360}


@pytest.mark.browser
def test_only_the_speaker_sees_the_notes_and_the_windows_follow_each_other(small_deck, open_file):
    audience = open_file(small_deck)
    with audience.expect_popup() as opened:
        audience.keyboard.press("s")
    speaker = opened.value
    speaker.wait_for_load_state()
    assert speaker.get_by_text("A secret.").is_visible() and not audience.get_by_text("A secret.").is_visible()
    speaker.keyboard.press("PageDown")
    audience.get_by_text("Asked.").wait_for()
    audience.keyboard.press("End")
    speaker.get_by_text("Slide 3 · minutes 3 to 4").wait_for()

    audience.reload()
    audience.keyboard.press("Home")
    speaker.get_by_text("Slide 1 · minutes 0 to 1").wait_for()


@pytest.mark.browser
def test_the_slides_and_their_notes_show_in_a_frame_like_jupyterlabs(small_deck, browser):
    """Its viewer loads a copy with another base address, and allows scripts only once the file is trusted."""
    page = browser.new_page()
    copy = small_deck.read_text(encoding="utf-8").replace("<head>", '<head><base href="file:///elsewhere/">')
    embed = """([copy, sandbox]) => {
        const src = URL.createObjectURL(new Blob([copy], { type: "text/html" }));
        document.body.innerHTML = `<iframe sandbox="${sandbox}" src="${src}" width="1000" height="600"></iframe>`;
    }"""
    frame = page.frame_locator("iframe")
    page.evaluate(embed, [copy, "allow-same-origin"])
    for text in ("A secret.", "Answered."):
        frame.get_by_text(text).wait_for()
    page.evaluate(embed, [copy, "allow-same-origin allow-scripts allow-popups"])
    frame.locator(".running").click()
    page.keyboard.press("End")
    frame.get_by_text("Three").wait_for()
    page.keyboard.press("s")
    frame.get_by_text("Slide 3 · minutes 3 to 4").wait_for()
    page.close()
