"""A class that uses the app together. Each pupil has a text and edits of their own, and must see only those."""

import asyncio
import html
import random
import re
import sys
import time
from base64 import b64encode
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple
from xml.etree import ElementTree

import pkm_explore as pkm
from experiments.beds.app_server import ServerProcess
from experiments.beds.light_client import LightClient, Parts, light_client
from pkm_explore.models.fingerprints import sampled_fingerprint
from pkm_explore.views.charts import percent
from pkm_explore.wording import counted

WORDS = ["river", "king", "city", "music", "winter", "island", "army", "school", "light", "north", "water", "church"]
PLACES = ["France", "Japan", "Peru", "Kenya", "Norway", "Egypt", "Canada", "Nepal"]
TEXT_TOKENS, FACTOR = 30, -3
# Of every 20 clicks. "apply" is the button on Edit, and a model without facts gets Tokens in place of Facts.
SHARES = {"tokens": 6, "lookup": 3, "slots": 3, "edit": 2, "apply": 2, "facts": 2, "model": 2}


class Click(NamedTuple):
    page: str
    link: dict[str, Any]
    model: pkm.Model
    """With the edits that the pupil has after this click."""
    applied: int | None = None
    """If the click presses Apply, the slot that it changes."""


@dataclass
class Pupil:
    store: dict[str, str]
    """The edits that their browser has kept from an earlier lesson."""
    clicks: list[Click]
    """The first opens the app."""
    answers: list[Parts] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)


def made_up_text(model: pkm.Model, seed: int, tokens: int) -> str:
    chance = random.Random(seed)
    sentences = (f"The {chance.choice(WORDS)} of {chance.choice(PLACES)} was old." for _ in range(tokens))
    return "".join(model.tokenizer.split(" ".join([f"Pupil {seed} wrote:", *sentences])).pieces[:tokens])


def plan_pupil(model: pkm.Model, number: int, clicks: int) -> Pupil:
    chance, text = random.Random(number), made_up_text(model, number, TEXT_TOKENS)
    trace = model.trace(text)
    # At a place name, every shipped model reads slots that hold something, so an edit of them shows.
    named = [place for place, token in enumerate(trace.tokens) if token.strip() in PLACES] or [len(trace.tokens) - 1]
    first = chance.choice(named)
    edited = model.boost([slot for slot, _ in trace.strongest(first, 3)], FACTOR)
    key = f"edits:{model.name}:{sampled_fingerprint(model.core)}"
    store = {key: b64encode(edited.edits_as_bytes()).decode()}
    planned = [Click("tokens", {"text": text, "token": first}, edited)]
    for kind in chance.choices(list(SHARES), list(SHARES.values()), k=clicks):
        token = chance.randrange(len(trace.tokens))
        link, ((slot, _),) = {"text": text, "token": token}, trace.strongest(token, 1)
        if kind == "apply":
            edited = edited.boost([slot], FACTOR)
            planned.append(Click("edit", link | {"slots": ""}, edited, slot))
        elif kind == "facts" and model.facts:
            planned.append(Click(kind, {"ask": chance.choice(model.facts).prompt}, edited))
        else:
            more = {"slots": {"slot": slot}, "edit": {"slots": ""}}.get(kind, {})
            planned.append(Click("tokens" if kind == "facts" else kind, link | more, edited))
    return Pupil(store, planned)


def faults_in(parts: Parts, click: Click) -> Iterator[str]:
    """How an answer differs from what the library gives for just this pupil's text and edits."""
    link, model = click.link, click.model
    yield from (f"a message: {_text(parts[key])}" for key in ("messages", "reply") if key in parts)
    if click.page in ("edit", "facts"):
        if re.findall(r">\d+\. (.*?)</p>", parts["edits"]) != list(model.edits):
            yield "other edits are listed"
    elif f"You have made {counted(len(model.edits), 'edit')} " not in parts["notes"]:
        yield "the number of edits differs"
    if click.page in ("tokens", "lookup", "edit"):
        if _text(parts["strip"].partition("</div>")[0]) != link["text"]:
            yield "the text differs"
        if re.findall(r'chosen[^>]*data-position="(\d+)"', parts["strip"]) != [str(link["token"])]:
            yield "another token is chosen"
    if click.page in ("tokens", "edit"):
        shown = _shown_probabilities(parts["panel" if click.page == "tokens" else "scaled"])
        expected = model.predict(model.tokenizer.split(link["text"]).first(link["token"] + 1), 5)
        for figure, (_, probability) in zip(shown, expected, strict=False):
            if figure not in (percent(probability * 0.999), percent(probability * 1.001)):  # either side of rounding
                yield f"a prediction is {figure} and not {percent(probability)}"
    if click.page == "slots" and f">Slot {link['slot']}: " not in parts["slot-detail"]:
        yield "another slot is open"
    if click.page == "facts" and link["ask"] not in _text(parts["checks"]):
        yield "another question is answered"


def _text(markup: str) -> str:
    return html.unescape(re.sub(r"<[^>]*>", "", markup))


def _shown_probabilities(markup: str) -> list[str | None]:
    (chart,) = re.findall(r'<svg[^>]*aria-label="Next-token prediction".*?</svg>', markup)
    rows = ElementTree.fromstring(chart).findall("{*}g")
    assert rows, "the chart has no bars"
    return [row.findall("{*}text")[1].text for row in rows]


async def attend(client: LightClient, pupil: Pupil, name: str, times: list[float]) -> None:
    """Make the pupil's next clicks at these times. A wait counts from then, even if an earlier answer is still due."""
    for due, click in zip(times, pupil.clicks[len(pupil.answers) :], strict=False):
        await asyncio.sleep(due - time.perf_counter())
        client.page, client.link = click.page, {"model": name, **click.link}
        if click.applied is not None:
            client.post("scale", model=name, slots=str(click.applied), factor=str(FACTOR))
        pupil.answers.append(await client.answer())
        pupil.seconds.append(time.perf_counter() - due)


async def lesson(server: ServerProcess, model: pkm.Model, visitors: int, clicks: int, pause: float) -> dict[str, float]:
    """All open the app in the same instant. Then each clicks every `pause` seconds, starting at a random moment."""
    pupils, chance = [plan_pupil(model, number, clicks) for number in range(visitors)], random.Random(0)
    async with AsyncExitStack() as connections:
        clients = [await connections.enter_async_context(light_client(server.address, each.store)) for each in pupils]
        seats = list(zip(clients, pupils, strict=True))
        await asyncio.gather(*(attend(*seat, model.name, [time.perf_counter()]) for seat in seats))
        cpu_before, starts = server.cpu_seconds(), [time.perf_counter() + chance.uniform(0, pause) for _ in seats]
        timetables = [[start + pause * number for number in range(clicks)] for start in starts]
        await asyncio.gather(*(attend(*seat, model.name, times) for seat, times in zip(seats, timetables, strict=True)))
        cpu_seconds = server.cpu_seconds() - cpu_before
    wrong = 0
    for pupil in pupils:
        for parts, click in zip(pupil.answers, pupil.clicks, strict=True):
            if faults := list(faults_in(parts, click)):
                wrong += 1
                print(f"On {click.page} for {click.link}: {'; '.join(faults)}", file=sys.stderr)
    waits = sorted(seconds for pupil in pupils for seconds in pupil.seconds[1:])
    return {
        "arrival": max(pupil.seconds[0] for pupil in pupils),
        "median": median(waits),
        "slow": waits[len(waits) * 95 // 100],
        "cpu_milliseconds": 1000 * cpu_seconds / len(waits),
        "checked": len(waits) + visitors,
        "wrong": wrong,
    }
