"""A question put to a model with facts: the answer with and without it, and the tokens whose reads gave the answer."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from pkm_explore.analysis.facts.attribution import Located
from pkm_explore.analysis.facts.fact_checks import Check
from pkm_explore.analysis.facts.fact_report import NOTICEABLE, FactReport, Said
from pkm_explore.analysis.slot_index.slots import SlotReport, Slots
from pkm_explore.models.facts import Fact
from pkm_explore.sheets.forms import is_question
from pkm_explore.views.charts import percent
from pkm_explore.views.picture import Picture, escape, heading, link, note
from pkm_explore.views.slots import slot_list
from pkm_explore.views.tokens import token_strip
from pkm_explore.wording import counted

LEAST_FULL_COLOUR = 5  # nats, so that a read which adds next to nothing stays pale
SLOTS_LISTED, RELATED_LISTED = 6, 8
NATS_OF_A_SLOT = "Each 0.7 nats double the chance of the answer's first token."
WHERE_FROM = "2. See which token fetched it, and from where"


def spoken(said: Said) -> str:
    """A whole answer stands alone. Any other text breaks off with dots."""
    text = " ".join(said.text.split())
    return text if said.ended else f"{text}…" if text else "(a blank)"


def answer_cards(report: FactReport, silenced: str = "Memory silenced", twin: tuple[Said, float] | None = None) -> str:
    """Only an answer that is known to be right is drawn in bold. `twin` is what that says, and its probability."""
    cards = {
        "The model": (report.said, math.exp(report.attribution.with_memory)),
        silenced: (report.said_without_memory, math.exp(report.attribution.silenced)),
    } | ({"Its twin": twin} if twin else {})

    def kind(said: Said) -> str:
        if report.asked is None:
            return "answer"
        return "answer stored" if said.is_stored and said.text == report.asked.answer else "answer wrong"

    drawn = (
        f'<div class="{kind(said)}"><small>{title}</small><b>{escape(spoken(said))}</b>'
        f"<small>“{escape(report.answer.strip() or '↵')}” gets {escape(percent(probability))}</small></div>"
        for title, (said, probability) in cards.items()
    )
    return f'<div class="answers">{"".join(drawn)}</div>'


def whose_answer(report: FactReport) -> str:
    """Which stored fact the model's answer belongs to, with links to the subject's stored prompts."""
    asked, given = report.asked, report.said.fact
    if asked is not None and given == asked:
        verdict = f"✓ That is the stored answer to {_closing_quote(asked)}"
    elif asked is not None:
        verdict = f"✗ The model differs from its table, in which the answer is {asked.answer.strip()}."
        verdict += "" if given is None else f" What it says belongs to {_closing_quote(given)}"
    elif given is not None:
        verdict = f"That is the stored answer to {_closing_quote(given)} If you asked for something else, it is wrong."
    elif report.related:
        verdict = f"That is none of the stored answers about {report.subject}."
    else:
        verdict = "No stored fact is about anything in this question, so nothing here can vouch for an answer."
    prompts = (link(fact.prompt, ask=fact.prompt) for fact in report.related[:RELATED_LISTED] if fact != asked)
    return note(verdict, "verdict") + f'<p class="links related">{"".join(prompts)}</p>'


def _closing_quote(fact: Fact) -> str:
    return f"“{fact.prompt}”" if is_question(fact.prompt) else f"“{fact.prompt}”."


def giving_strip(report: FactReport, least: int = LEAST_FULL_COLOUR) -> Picture:
    gains = [round(nats, 2) for nats in report.attribution.by_token]
    most = max(least, *(math.ceil(abs(nats)) for nats in gains))
    legend = "nats that its reads add to the answer"
    return token_strip(report.attribution.tokens, gains, legend, most=most, name=None)


def fact_source(
    report: FactReport,
    preview: SlotReport | None = None,
    choose: Callable[[int], dict[str, Any]] = lambda slot: {"page": "slots", "slot": slot},
) -> str:
    """The tokens and the slots that gave the answer. `choose(slot)` is what a click on a slot chooses."""
    parts = [heading(WHERE_FROM), giving_strip(report).html]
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
        parts.append(note(f"Silenced: the memory has lost its facts{gone}.", "finding"))
    else:
        parts.append(note(f"{_sharing(report)} A nat measures a gain: each 0.7 doubles the answer's probability."))
    return "".join(parts)


def learned_source(report: FactReport, memories: Mapping[int, Slots], sources: list[Located], is_silenced: bool) -> str:
    """As `fact_source`, for a model in which training chose the slots."""
    parts = [heading(WHERE_FROM), giving_strip(report, least=1 if sources else LEAST_FULL_COLOUR).html]
    if not sources:
        return "".join([*parts, note("Slots are listed only for a stored answer that rests on seldom-read ones.")])
    adds = "added before the edit" if is_silenced else "adds"
    for layer, slots in memories.items():
        if found := slots.labelled((slot, nats) for own, slot, nats in sources[:SLOTS_LISTED] if own == layer):
            choose = partial(_slot_in, layer)
            listed = slot_list(
                f"Layer {layer}", found, "{:+.1f}".format, most=sources[0].nats, compact=True, choose=choose
            )
            parts += [
                note(f"Slots in layer {layer} that little other text reads, and the nats that each {adds}:"),
                listed.html,
            ]
    if len(sources) > SLOTS_LISTED:
        parts.append(note(f"And {len(sources) - SLOTS_LISTED} more. {NATS_OF_A_SLOT}"))
    if is_silenced:
        outcome = "The answer has survived, so other slots carry it too." if report.said.text == report.answer else ""
        parts.append(note(f"Silenced: these {counted(len(sources), 'slot')} now add nothing. {outcome}", "finding"))
    return "".join(parts)


def _slot_in(layer: int, slot: int) -> dict[str, Any]:
    return {"page": "slots", "layer": layer, "slot": slot}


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
