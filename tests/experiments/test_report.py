"""The README, the docs, the lessons and the slides show the stored figures."""

import pytest

from experiments import report
from pkm_explore import results
from pkm_explore.errors import UserError


@pytest.mark.parametrize("page", report.pages(), ids=lambda page: page.name)
def test_the_page_shows_the_stored_figures(page):
    assert report.filled(page) == page.read_text(encoding="utf-8"), "run: python -m experiments.report"


def test_every_experiment_with_a_plot_is_on_a_page_and_has_its_picture():
    texts = (page.read_text(encoding="utf-8") for page in report.pages())
    assert set(results.EXPERIMENTS) <= {name for text in texts for name, _ in report.BLOCK.findall(text)}
    assert {image.stem for image in report.IMAGES.iterdir()} == set(results.EXPERIMENTS)


@pytest.fixture
def fill(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "quoted", lambda name: {"share": 0.1046, "count": 12345.678, "fall": -0.26})

    def filled(text):
        (tmp_path / "page.md").write_text(text, encoding="utf-8")
        return report.filled(tmp_path / "page.md")

    return filled


@pytest.mark.parametrize(
    ("before", "figure", "after"),
    [
        ("by 3%", "trial.share", "by 10%"),
        ("**99.9%", "trial.share", "**10.5%"),
        ("of 5, 1,000", "trial.count", "of 5, 12,346"),
        ("is 0.00", "trial.count", "is 12,345.68"),
        ("is 7.0", "trial.fall", "is −0.3"),
        ("is −7.0", "trial.share", "is 0.1"),
        ("gets 1.0", "tiny.twin", "gets 61.0"),
        ("wins 1%", "distilgpt2.recovered", "wins 70%"),
    ],
)
def test_a_stale_quotation_is_rewritten_in_its_own_form(fill, before, figure, after):
    assert fill(f"{before}<!-- {figure} --> or 3%.") == f"{after}<!-- {figure} --> or 3%."


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a tenth<!-- trial.share -->", "straight after a number"),
        ("3<!-- trial.shore -->", "choose from share"),
        ("3<!-- distilgpt2.loss -->", "must name one row"),
        ("<!-- deep -->\n<!-- end -->", "no runs of an experiment 'deep'"),
        ("<!-- heads: tails -->\n<!-- end -->", "no table whose first heading is 'tails'"),
        ("<!-- lookup: plot -->\n<!-- end -->", "no table whose first heading is 'plot'"),
    ],
)
def test_a_mark_that_holds_nothing_is_refused(fill, text, message):
    with pytest.raises(UserError, match=message):
        fill(text)


def test_a_stale_table_is_rewritten(fill):
    assert results.table("lookup") in fill("Before.\n<!-- lookup -->\n| 99% |\n<!-- end -->\nAfter.")


def test_a_page_may_ask_for_only_the_plot_or_only_one_table(fill):
    plot, table = (fill(f"<!-- heads: {part} -->\n<!-- end -->") for part in ("plot", "summed"))
    assert "heads.svg" in plot and "|" not in plot
    assert "| 8 heads, k = 4 |" in table and "concatenated" not in table and "heads.svg" not in table
