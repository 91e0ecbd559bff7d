"""A question put to a fact memory: the answer with and without it, and the tokens whose reads gave the answer."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from pkm_explore.analysis.facts.fact_checks import Check
from pkm_explore.analysis.facts.fact_report import NOTICEABLE, FactReport, Said
from pkm_explore.analysis.slot_index.slots import SlotReport
from pkm_explore.views.charts import percent
from pkm_explore.views.picture import Picture, escape, heading, link, note
from pkm_explore.views.slots import slot_list
from pkm_explore.views.tokens import token_strip

LEAST_FULL_COLOUR = 5  # nats, so that a read which adds next to nothing stays pale
SLOTS_LISTED = 6


def spoken(said: Said) -> str:
    """A stored answer stands alone. Any other text breaks off with dots."""
    text = " ".join(said.text.split())
    return text if said.is_stored else f"{text}…" if text else "(a blank)"


def answer_cards(report: FactReport) -> str:
    cards = [
        ("The model", report.said, report.attribution.with_memory),
        ("Memory silenced", report.said_without_memory, report.attribution.silenced),
    ]
    drawn = (
        f'<div class="{"answer stored" if said.is_stored else "answer"}"><small>{title}</small>'
        f"<b>{escape(spoken(said))}</b>"
        f"<small>“{escape(report.answer.strip() or '↵')}” gets {escape(percent(math.exp(nats)))}</small></div>"
        for title, said, nats in cards
    )
    return f'<div class="answers">{"".join(drawn)}</div>'


def giving_strip(report: FactReport) -> Picture:
    gains = [round(nats, 2) for nats in report.attribution.by_token]
    most = max(LEAST_FULL_COLOUR, *(math.ceil(abs(nats)) for nats in gains))
    legend = "nats that its reads add to the answer"
    return token_strip(report.attribution.tokens, gains, legend, most=most, name=None)


def fact_source(
    report: FactReport,
    preview: SlotReport | None = None,
    choose: Callable[[int], dict[str, Any]] = lambda slot: {"page": "slots", "slot": slot},
) -> str:
    """The tokens and the slots that gave the answer. `choose(slot)` is what a click on a slot chooses."""
    parts = [heading("2. See which token fetched it, and from where"), giving_strip(report).html]
    if report.slots:
        listed = slot_list(
            "Slots that hold the answer",
            report.slots[:SLOTS_LISTED],
            "{:+.1f}".format,
            most=max(1, report.slots[0].score),
            preview=preview,
            compact=True,
            choose=choose,
        )
        parts += [note("The slots, what each was written for, and the nats that it adds:"), listed.html]
        if len(report.slots) > SLOTS_LISTED:
            parts.append(note(f"And {len(report.slots) - SLOTS_LISTED} more."))
    if report.is_silenced:
        gone = "" if report.subject is None else f" about {report.subject}"
        parts.append(note(f"Silenced: the memory has lost its facts{gone}. Undo brings them back.", "finding"))
    else:
        parts.append(note(f"{_sharing(report)} A nat measures a gain: each 0.7 doubles the answer's probability."))
    return "".join(parts)


def _sharing(report: FactReport) -> str:
    if report.subject is not None:
        shared = "this one slot" if len(report.slots) == 1 else f"these {len(report.slots)} slots"
        about = f"All the facts about {report.subject} share {shared}."
        gain = report.attribution.with_memory - report.attribution.silenced
        if (rest := gain - sum(row.score for row in report.slots)) >= 2 * NOTICEABLE:
            about += f" Other slots add {rest:.1f} nats, as when a name or an answer has several tokens."
        return about
    if report.slots:
        return "No subject of a stored fact was found in this question, yet it reads these written slots."
    if report.attribution.slots:
        return "No slot adds much to this answer, so it comes from the pretrained model. You can teach it another."
    return "This question reads only empty slots, so the answer is the pretrained model's. You can teach it another."


def silence_label(count: int) -> str:
    return "Silence the slot" if count == 1 else f"Silence the {count} slots"


def check_table(checks: Sequence[Check], before: list[Said], now: list[Said]) -> str:
    """Each question with the unedited model's answer and the edited one's. Those that differ are orange."""
    rows, group = [], None
    for check, old, new in zip(checks, before, now, strict=True):
        if check.group != group:
            titles = "<th>Unedited</th><th>Now</th>" if group is None else "<th></th><th></th>"
            rows.append(f"<tr><th>{escape(check.group)}</th>{titles}</tr>")
            group = check.group
        kind = "" if old == new else "changed"
        rows.append(
            f"<tr><td>{link(check.prompt, ask=check.prompt)}</td>"
            f'<td>{escape(spoken(old))}</td><td class="{kind}">{escape(spoken(new))}</td></tr>'
        )
    return f'<div class="sideways"><table class="checks">{"".join(rows)}</table></div>'
