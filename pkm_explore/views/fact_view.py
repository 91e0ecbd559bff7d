"""A question put to a model with facts: the answer with and without it, and the tokens whose reads gave the answer."""

import math
from collections.abc import Mapping, Sequence

from pkm_explore.analysis.facts.fact_checks import Check
from pkm_explore.analysis.facts.fact_report import FactReport, Said
from pkm_explore.analysis.facts.fact_source import NOTICEABLE, FactSource
from pkm_explore.analysis.slot_index.slots import Slots
from pkm_explore.models.facts import Fact
from pkm_explore.sheets.forms import is_question
from pkm_explore.views.charts import percent
from pkm_explore.views.picture import escape, heading, link, note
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
    shown = text if said.ended else f"{text}…" if text else "(a blank)"
    return f"✗ {shown}" if said.is_wrong else shown


def answer_cards(report: FactReport, source: FactSource, silenced: str, twin: tuple[Said, float] | None) -> str:
    """Only an answer that is known to be right is drawn in bold. `twin` is what that says, and its probability."""
    cards = {
        "The model": (report.said, math.exp(source.with_memory)),
        silenced: (report.said_without_memory, math.exp(source.silenced)),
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
    elif report.is_forgotten:
        verdict = "The model was made to forget this fact, so it has no stored answer."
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


def written_source(report: FactReport, source: FactSource, memory: Slots) -> str:
    """The tokens and the slots that gave the answer, in a fact memory."""
    parts = [_giving_strip(source, LEAST_FULL_COLOUR)]
    if source.slots:
        parts += [note("The slots, what each was written for, and the nats that it adds:"), _listed(source, memory)]
    if len(source.slots) > SLOTS_LISTED:
        parts.append(note(f"And {len(source.slots) - SLOTS_LISTED} more."))
    if source.is_silenced:
        gone = "" if report.subject is None else f" about {report.subject}"
        parts.append(note(f"Silenced: the memory has lost its facts{gone}.", "finding"))
    else:
        nat = "A nat measures a gain: each 0.7 doubles the answer's probability."
        parts.append(note(f"{_sharing(report, source)} {nat}"))
    return "".join(parts)


def learned_source(report: FactReport, source: FactSource, memories: Mapping[int, Slots]) -> str:
    """As `written_source`, for a model in which training chose the slots."""
    if not source.slots:
        why = "Slots are listed only for a stored answer that rests on seldom-read ones."
        return _giving_strip(source, LEAST_FULL_COLOUR) + note(why)
    parts, adds = [_giving_strip(source, 1)], "added before the edit" if source.is_silenced else "adds"
    for layer in sorted({each.layer for each in source.slots[:SLOTS_LISTED]}):
        about = f"Slots in layer {layer} that little other text reads, and the nats that each {adds}:"
        parts += [note(about), _listed(source, memories[layer])]
    if len(source.slots) > SLOTS_LISTED:
        parts.append(note(f"And {len(source.slots) - SLOTS_LISTED} more. {NATS_OF_A_SLOT}"))
    if source.is_silenced:
        outcome = "The answer has survived, so other slots carry it too." if report.said.text == report.answer else ""
        parts.append(
            note(f"Silenced: these {counted(len(source.slots), 'slot')} now add nothing. {outcome}", "finding")
        )
    return "".join(parts)


def _giving_strip(source: FactSource, least: int) -> str:
    gains = [round(nats, 2) for nats in source.by_token]
    most = max(least, *(math.ceil(abs(nats)) for nats in gains))
    legend = "nats that its reads add to the answer"
    return heading(WHERE_FROM) + token_strip(source.tokens, gains, legend, most=most, name=None).html


def _listed(source: FactSource, memory: Slots) -> str:
    """Those of the best slots that are in this memory."""
    best = source.slots[:SLOTS_LISTED]
    return slot_list(
        f"Slots in layer {memory.layer} that hold the answer",
        memory.as_read((slot, nats) for layer, slot, nats in best if layer == memory.layer),
        "{:+.1f}".format,
        most=max(1, best[0].nats),
        compact=True,
        choose=lambda slot: {"page": "slots", "layer": memory.layer, "slot": slot},
    ).html


def _sharing(report: FactReport, source: FactSource) -> str:
    if report.subject is not None:
        shared = "this one slot" if len(source.slots) == 1 else f"these {len(source.slots)} slots"
        about = f"All the facts about {report.subject} share {shared}."
        if (rest := source.with_memory - source.silenced - sum(each.nats for each in source.slots)) >= 2 * NOTICEABLE:
            about += f" Other slots add {rest:.1f} nats, as when a name or an answer has several tokens."
        return about
    if source.slots:
        return "No subject of a stored fact was found in this question, yet it reads these written slots."
    if any(source.by_token):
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
