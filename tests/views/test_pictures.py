import shutil
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
import torch
from PIL import Image

import pkm_explore as pkm
from pkm_explore.analysis.facts.learning_record import LearningRecord
from pkm_explore.analysis.labels.label import Label
from pkm_explore.analysis.prediction import Contrast
from pkm_explore.analysis.slot_index.index import Context
from pkm_explore.analysis.slot_index.slots import Found
from pkm_explore.errors import UserError
from pkm_explore.views import charts, grids, learning_view, lookup, model_view, slot_map, slots, tokens, usage

SVG = "{http://www.w3.org/2000/svg}"


def tags_of(html):
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(html)
    return tags


def drawn(picture, tag):
    return list(ElementTree.fromstring(picture.svg).iter(SVG + tag))


def test_a_users_text_stays_text_in_every_picture(small, awkward):
    trace, label = small.trace(awkward), Label(awkward, awkward)
    pictures = [
        tokens.token_strip([awkward], [0.5], awkward),
        charts.prediction_chart([Contrast(awkward, 0.5, 0.1)]),
        model_view.model_drawing(small.core, awkward, dict.fromkeys(small.layers, Contrast(awkward, 0.5, 0.1)), 1),
        slots.slot_list("Slots", [Found(1, label, 0.5)]),
        slots.context_list([Context(awkward, awkward, awkward, 0.5)]),
        grids.token_slot_heatmap(trace, [1], [label]),
        *(step.picture for step in lookup.lookup_pictures(small.lookup(awkward), [label] * 4)),
    ]
    for picture in pictures:
        assert drawn(picture, "text")  # so it is well-formed XML
        assert not tags_of(picture.html) & {"script", "img"}


def test_every_other_picture_saves_as_svg(small, tmp_path):
    trace, index, snapshots = small.trace("The fox"), small.slots().index, small.snapshots()
    pictures = [
        grids.read_grid(trace.slots[0], trace.weights[0], 16),
        grids.usage_grid(index.slot_weights),
        charts.weight_histogram(index.histogram[0].tolist()),
        slot_map.slot_map(small.slots(), [1, 2], 3),
        slot_map.slot_map(small.slots(), region=0),
        usage.settling_strip(snapshots, 0),
        *usage.snapshot_curves(snapshots, 3),
    ]
    for picture in pictures:
        picture.save(tmp_path / "picture.svg")
        assert ElementTree.parse(tmp_path / "picture.svg").getroot().tag == SVG + "svg"
        assert "nan" not in picture.svg.split("base64")[0] and picture.svg in picture._repr_html_()


def test_a_picture_saves_as_real_png_and_pdf_and_under_no_other_ending(tmp_path):
    picture = charts.bar_chart("", [charts.Bar("MMMM", [1])], {"": "#2b8acb40"}, str, 400)
    picture.save(tmp_path / "bar.PNG")
    with Image.open(tmp_path / "bar.PNG") as image:
        assert (image.format, image.width) == ("PNG", 1200)
        quarter_blue_on_white = [255 - (255 - channel) / 4 for channel in (0x2B, 0x8A, 0xCB)]
        assert image.convert("RGB").getpixel((600, 25)) == pytest.approx(quarter_blue_on_white, abs=2)
        assert image.crop((0, 0, 100, image.height)).convert("L").getextrema()[0] < 50  # the label is drawn
    picture.save(tmp_path / "bar.pdf")
    assert (tmp_path / "bar.pdf").read_bytes().startswith(b"%PDF-")
    for name in ("bar.jpg", "bar"):
        with pytest.raises(UserError, match="end the name in"):
            picture.save(tmp_path / name)
        assert not (tmp_path / name).exists()


def test_a_model_that_came_without_its_passages_says_how_to_get_contexts(small_folder, tmp_path):
    given = pkm.load(shutil.copytree(small_folder, tmp_path / "given"), "cpu")
    preview = slots.slot_preview(given.slot(int(given.slots().index.reads.argmax())))
    assert ".passages file" in preview and "never fired" not in preview


def test_the_drawing_has_every_layer_and_says_what_each_memory_adds(small):
    first_choice = {1: Contrast(" hens", 0.6, 0.02), 2: Contrast(" hens", 0.6, 0.9)}
    picture = model_view.model_drawing(small.core, " eats", first_choice, 2)
    assert [text.text for text in drawn(picture, "text")] == [
        "predicts “hens”, 60%",
        *("layer 2: attention, feed-forward and", "a memory of 256 slots", "silenced, “hens” rises to 90%"),
        *("layer 1: attention, feed-forward and", "a memory of 256 slots", "silenced, “hens” falls to 2.0%"),
        "layer 0: attention and feed-forward",
        "“eats”",
    ]


def test_the_pictures_of_learning_show_the_record():
    known = torch.tensor([[0, 0, 0, 0], [0, 0, 1, 1], [1, 0, 1, 1]]).bool()
    record = LearningRecord(list("abcd"), torch.tensor([0, 10, 20]), known, known & False, torch.tensor([2, 3, 90, 99]))
    marks = [text.text for text in drawn(learning_view.fact_timeline(record, 0, 1), "text")]
    assert marks == ["the model", "its twin", "–", "–", "0", "–", "–", "10", "✓", "–", "20"]
    bands = learning_view.sighting_bands(record.sightings)
    assert list(bands) == ["2 facts seen 2 to 3 times", "2 facts seen 90 to 99 times"]
    for (name, facts), share in zip(bands.items(), ("50%", "100%"), strict=True):
        texts = {text.text for text in drawn(learning_view.recall_curves(record, name, facts, 2), "text")}
        assert {f"the model {share}", "its twin 0%"} <= texts


def test_a_share_of_slots_is_never_rounded_to_all_or_none():
    assert [usage.share_read(share) for share in (0, 1e-5, 0.5, 16_380 / 16_384, 1)] == [
        *("0.0%", "0.1%", "50.0%", "99.9%", "100.0%")
    ]


def test_a_saved_strip_keeps_its_spaces():
    texts = [text.text for text in drawn(tokens.token_strip(["a", " b", "c"], [0, 0, 0], ""), "text")]
    assert texts[:3] == ["a", "\u00a0b", "c"]


def test_bars_are_as_long_as_their_values():
    picture = charts.bar_chart("", [charts.Bar("a", [0.6]), charts.Bar("b", [-0.2])], {"": "red"}, str, 400)
    (x, width), (other_x, other_width) = (
        (float(bar.get("x")), float(bar.get("width"))) for bar in drawn(picture, "rect") if bar.get("fill") == "red"
    )
    assert width == pytest.approx(3 * other_width, abs=0.05) and other_x + other_width == pytest.approx(x, abs=0.02)


def test_the_grid_of_pairs_shows_those_that_can_win_and_the_winners(small):
    steps = small.lookup("The fox")
    winners = {step.name: step for step in lookup.lookup_pictures(steps, [Label("", "")] * 4)}["Winners"]
    tips = [title.text for title in drawn(winners.picture, "title")]
    assert len(tips) == 4 + 2 + 1 + 1  # the pairs of ranks with r × s ≤ 4
    named = {tip.split(":")[0] for tip in tips if tip.startswith("slot")}
    assert named == {f"slot {slot}, row {slot // 16}, column {slot % 16}" for slot in steps.slots.tolist()}


def test_a_continuation_does_not_part_a_joined_emoji():
    pieces = ["👨", "", "\u200d", "", "👦", "", "!"]
    assert list(tokens._drawing_order(pieces)) == [0, 2, 4, 1, 3, 5, 6]
