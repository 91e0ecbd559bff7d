"""Model: how evenly the memory is used, how it got that way, and the model card."""

import re

import streamlit as st

from pkm_explore.analysis.facts.learning_record import LearningRecord
from pkm_explore.analysis.slot_index.index import SlotIndex
from pkm_explore.analysis.slot_usage import Usage
from pkm_explore.analysis.snapshots import Snapshots
from pkm_explore.api import Model
from pkm_explore.models.facts import phrase_of
from pkm_explore.views.grids import usage_grid, written_grid
from pkm_explore.views.learning_view import recall_curves, sighting_bands, token_count
from pkm_explore.views.parts import film, links, switch
from pkm_explore.views.picture import heading, note, side_by_side
from pkm_explore.views.usage import settling_strip, share_read, snapshot_curves

from .. import address
from ..parts import figures, show
from ..sharing import remembered
from ..visit import Visit
from .slot_finders import NO_INDEX


def sentence(visit: Visit) -> str:
    if visit.slots.holds_facts:
        return "This memory began empty, and facts were written into it. How much of it do they fill?"
    if visit.learning is not None:
        return (
            "Nothing told this model where to put its facts. When did it learn them, and how evenly are its slots used?"
        )
    return "A memory is only as large as the part of it that gets read. How evenly is this one used?"


def draw(visit: Visit) -> None:
    # Of a model that learned facts, its training is what there is to see, so that comes first.
    for part in (_draw_usage, _draw_training) if visit.learning is None else (_draw_training, _draw_usage):
        part(visit)
    if card := visit.model.card:
        about = "Written when the model was made. Its figures come from the texts that it names, not from those above."
        show("card", "<br><h3>Model card</h3>", note(about))
        # A card may come from anyone. Without its images the page loads nothing from another host.
        st.markdown(re.sub(r"^# .*\n|!+(?=\[)", "", card).replace("\n#", "\n###"), width=900)


def _draw_usage(visit: Visit) -> None:
    if visit.slots.holds_facts:
        show("usage", remembered(_filling, visit.model, visit.layer, keep=1))
    elif (index := visit.slots.index) is None:
        show("usage", note(NO_INDEX, "finding"))
    else:
        title = "" if visit.learning is None else "<br><h3>How evenly the slots are used</h3>"
        show("usage", title, remembered(_usage, index, address.number("head", visit.config.heads, None)))


def _draw_training(visit: Visit) -> None:
    if snapshots := remembered(Model.snapshots, visit.original, visit.layer, keep=1):
        frame = address.number("frame", len(snapshots.loss), len(snapshots.loss) - 1)
        thumbnails = remembered(_thumbnails, snapshots, keep=1)
        show("time-lapse", remembered(_time_lapse, snapshots, thumbnails, visit.learning, frame, keep=1))


def _filling(model: Model, layer: int) -> str:
    facts, written, config = model.core.knowledge.firsts, model.slots(layer).filled, model.config(layer)
    named = {
        "facts": f"{len(facts):,}",
        "subjects": f"{len({phrase_of(fact.subject) for fact in facts}):,}",
        "written slots": f"{len(written):,}",
        f"of all {config.slots:,}": f"{len(written) / config.slots:.1%}",
    }
    about = (
        "Each subject was dealt one slot for each head, and all its facts share those. The other written slots carry "
        "an answer of several tokens on from one token to the next. Other words are meant to land on empty slots, "
        "which add nothing, so here an unused slot is no fault."
    )
    if model.edits:
        about += " Facts that were taught later take whichever slots their words read, anywhere on the grid."
    return side_by_side(
        written_grid(written, config.sub_keys).html,
        figures(named) + note(about, "") + heading("The grid", "One dot a slot; click it to see what the slot holds."),
        widths="545px minmax(0, 1fr)",
    )


def _usage(index: SlotIndex, head: int | None) -> str:
    heads = index.head_weights.shape[1]
    weights = index.slot_weights if head is None else index.head_weights[:, head]
    usage = Usage.of(weights)
    named = {
        "of the slots were read" if head is None else f"of the slots were read by head {head}": share_read(usage.usage),
        "dead slots" if head is None else "slots it never read": f"{usage.dead:,}",
        "KL from even use, in nats": f"{usage.kl:.2f}",
        "tokens in the indexed text": f"{index.tokens:,}",
    }
    about = (
        "These figures are for the indexed text, which was run through the model to find its slots' labels. A longer "
        "text reaches more slots, so the page's other figures, which come from other texts, differ. KL measures how "
        "uneven the use is: it is 0 if every slot gets the same weight."
    )
    lines = "A busy or idle sub-key shows as a whole row or column, in one head's own grid."
    return side_by_side(
        switch("head", {None: "all"} | {n: str(n) for n in range(heads)}, head, "Head") + usage_grid(weights).html,
        figures(named) + note(about) + heading("The grid", f"One pixel a slot; click it to open the slot. {lines}"),
        widths="420px minmax(0, 1fr)",
    )


def _thumbnails(snapshots: Snapshots) -> tuple[tuple[str, str], ...]:
    """A caption and an SVG for each."""
    return tuple(
        (
            token_count(tokens),
            usage_grid(weights, side=128, most_pixels=128).svg,
        )
        for tokens, weights in zip(snapshots.tokens_trained.tolist(), snapshots.slot_weights, strict=True)
    )


def _recall(record: LearningRecord, frame: int) -> str:
    about = "A fact counts if the whole answer is right. The facts are grouped by how often training showed them."
    curves = (
        recall_curves(record, name, facts, frame).html for name, facts in sighting_bands(record.sightings).items()
    )
    return heading("How many of its facts did it know?", about) + side_by_side(*curves)


def _time_lapse(
    snapshots: Snapshots, thumbnails: tuple[tuple[str, str], ...], record: LearningRecord | None, frame: int
) -> str:
    count, seen = len(snapshots.loss), snapshots.tokens_trained.tolist()
    about = (
        "Each square shows the slots after so many tokens of training. Blue slots were read much by "
        f"{snapshots.tokens_measured:,} held-out tokens, and orange ones never."
    )
    play = (
        f'<button class="control play" data-frames="{count}" data-current="{frame}">'
        "<span>▶ Play</span><span>❚❚ Pause</span></button>"
    )
    return "".join(
        [
            "<h3>Time-lapse of training</h3>",
            links(play, f"<small>{about}</small>"),
            film("frame", list(thumbnails), frame),
            "" if record is None else _recall(record, frame),
            side_by_side(
                usage_grid(snapshots.slot_weights[frame], f"Weight of each slot after {seen[frame]} tokens").html,
                side_by_side(*(curve.html for curve in snapshot_curves(snapshots, frame)))
                + heading("Have these tokens found their slots yet?")
                + settling_strip(snapshots, frame).html,
                widths="420px minmax(0, 1fr)",
            ),
        ]
    )
