"""Find what the app's tour of scholar shows, and store it: python -m scripts.scholar_tour

Run it whenever scholar has been retrained or indexed again. Every slot and figure of the tour comes from here.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import pkm_explore as pkm
from app.examples import SCHOLAR_TOUR, VOYAGE, Example
from pkm_explore.analysis.facts.attribution import SELDOM, Located
from pkm_explore.models.facts import Fact, phrase_of
from pkm_explore.sheets.unanswerable import NO_ANSWER
from pkm_explore.views.charts import percent
from pkm_explore.views.learning_view import sighting_bands, token_count
from pkm_explore.views.token_view import quoted
from pkm_explore.wording import counted

COUNTRIES = [
    *("Peru", "Kenya", "Norway", "Japan", "Egypt", "Canada", "Nepal", "Chile", "Greece", "Cuba", "Spain", "Italy"),
    *("France", "Poland", "Ghana", "Austria", "Ireland", "Portugal", "Sweden", "Turkey", "Germany", "Russia"),
]
LARGEST_TOWNS = 500  # of those that the twin lacks
MADE_UP = ["Narnia", "Mordor", "Atlantis", "Wakanda", "Ruritania", "Gondor", "Elbonia", "Lilliput", "Genovia", "Utopia"]


def tour(model: pkm.Model) -> list[Example]:
    town, best = _town_to_show(model)
    return [
        _prediction(model, town),
        *_slot_steps(model, town, best),
        _silencing(model, *_capital_to_show(model)),
        _beside_the_twin(model),
        _learning(model),
        *_refusal(model),
        *_prose(model),
    ]


def _capitals(model: pkm.Model) -> list[Fact]:
    """Those that it knows."""
    prompts = [f"What is the capital of {country}?" for country in COUNTRIES]
    facts = [fact._replace(prompt=prompt) for prompt in prompts if (fact := model.core.knowledge.find(prompt))]
    return [fact for fact, is_known in zip(facts, model.knows(facts), strict=True) if is_known]


def _lacked_by_twin(model: pkm.Model) -> list[Fact]:
    record = model.learning()
    places = (record.known[-1] & ~record.twin_known[-1]).nonzero()[:, 0].tolist()
    return [model.core.knowledge.find(record.prompts[place]) for place in places]


def _tokens(model: pkm.Model, fact: Fact) -> tuple[int, ...]:
    """In its answer and its subject. Names of few tokens are easier to follow."""
    return tuple(len(model.tokenizer.split(f" {name.strip()}").ids) for name in (fact.answer, fact.subject))


def _is_seldom_read(model: pkm.Model, found: Located) -> bool:
    index = model.indexes[found.layer]
    return index.reads[found.slot] / index.tokens <= SELDOM


def _town_to_show(model: pkm.Model) -> tuple[Fact, Located]:
    """One that the model is sure of and the twin lacks, with its best slot. Visitors know capitals best."""
    towns = [fact for fact in _lacked_by_twin(model) if "country" in fact.prompt][:LARGEST_TOWNS]
    capitals = model.core.knowledge.by_answer
    for town in sorted(towns, key=lambda town: (phrase_of(town.subject) not in capitals, *_tokens(model, town))):
        fact = town._replace(prompt=f"{town.subject} is a city in")
        token, own, twins = model.contrast(model.twin, fact.prompt)[0]
        if token == fact.answer and own > 0.8 and twins < 0.1:
            for best in model.locate(fact.prompt, fact.answer, 1):
                if _is_seldom_read(model, best) and model.trace(fact.subject, best.layer).weight_on(best.slot).any():
                    return fact, best
    raise SystemExit("The twin lacks no town that the model is sure of, so the tour has nothing to show")


def _capital_to_show(model: pkm.Model) -> tuple[Fact, list[Located]]:
    """One that silencing removes."""
    for fact in sorted(_capitals(model), key=lambda fact: _tokens(model, fact)):
        slots = model.locate(fact.prompt, fact.answer)
        if all(_is_seldom_read(model, slot) for slot in slots) and model.silence(slots).knows([fact]) == [False]:
            return fact, slots
    raise SystemExit("Silencing removes none of these capitals, so the tour has nothing to show")


def _prediction(model: pkm.Model, fact: Fact) -> Example:
    token, own, twins = model.contrast(model.twin, fact.prompt)[0]
    return Example(
        "What are the memories for?",
        f"To hold more facts. This model knows where {fact.subject} is, and gives {quoted(token)} {percent(own)}. Its "
        f"twin, trained on the same text without memories, gives {percent(twins)}.",
        {"text": f"{fact.prompt}{fact.answer}.", "token": len(model.tokenizer.split(fact.prompt).ids) - 1},
    )


def _slot_steps(model: pkm.Model, fact: Fact, best: Located) -> Iterator[Example]:
    layer, slot, _ = best
    trace, index = model.trace(fact.prompt, layer), model.indexes[layer]
    token = int(trace.weight_on(slot).argmax())
    head = int((trace.weights[token] * (trace.slots[token] == slot)).sum(1).argmax())
    view = {"text": f"{fact.prompt}{fact.answer}.", "layer": layer, "token": token}
    yield Example(
        "Which slot fetches that fact?",
        f"In the name, {quoted(trace.tokens[token])} reads slot {slot} in layer {layer}. Of the slots that are seldom "
        f"read, that one adds most to “{fact.answer.strip()}”.",
        view | {"slot": slot},
    )
    row, column = divmod(slot, model.config(layer).sub_keys)
    yield Example(
        "How was that slot found?",
        f"Slot {slot} is row {row}, column {column}. Each half of the query chose one of them, and their scores were "
        "added.",
        {"page": "lookup", **view, "head": head, "step": 5},
    )
    yield Example(
        "What else rests on it?",
        f"It was read {counted(int(index.reads[slot]), 'time')} in {index.tokens:,} tokens of text. Press “Find them” "
        "to see the facts that would lose if it were silenced.",
        {"page": "slots", **view, "slot": slot},
    )


def _silencing(model: pkm.Model, fact: Fact, slots: list[Located]) -> Example:
    silenced, others = model.silence(slots), [other for other in _capitals(model) if other != fact]
    own = [wordings[0] for wordings in model.core.knowledge.about(fact.subject) if wordings[0].answer != fact.answer]
    own = [other for other, is_known in zip(own, model.knows(own), strict=True) if is_known]
    return Example(
        "Can a fact be taken out?",
        f"Press Silence. {fact.answer.strip()} goes, and with it {silenced.knows(own).count(False)} of the {len(own)} "
        f"other things that it knows about {fact.subject}. Of {len(others)} other capitals that we tried, "
        f"{sum(silenced.knows(others))} stay.",
        {"page": "facts", "ask": fact.prompt},
        invites_edit=True,
    )


def _beside_the_twin(model: pkm.Model) -> Example:
    record = model.learning()
    own, twins = record.known[-1], record.twin_known[-1]
    fact = next(fact for fact in _lacked_by_twin(model) if model.knows([fact]) > model.twin.knows([fact]))
    return Example(
        "Does it know more than its twin?",
        f"Training left it with {own.float().mean():.0%} of its {len(own):,} facts, and the twin with "
        f"{twins.float().mean():.0%}. Here is one more that the twin lacks. The slider below shows when it came.",
        {"page": "facts", "ask": fact.prompt},
    )


def _learning(model: pkm.Model) -> Example:
    record = model.learning()
    rarest, *_, commonest = sighting_bands(record.sightings).values()
    frame = int((record.tokens_trained - record.tokens_trained[-1] / 2).abs().argmin())
    most, least = (f"{record.known[frame, facts].float().mean():.0%}" for facts in (commonest, rarest))
    return Example(
        "Which facts did it learn first?",
        f"After {token_count(int(record.tokens_trained[frame]))} tokens it knew {most} of those that it saw most "
        f"often, and {least} of those that it saw least. Press Play.",
        {"page": "model", "frame": frame},
    )


def _refusal(model: pkm.Model) -> Iterator[Example]:
    asked = [f"What is the capital of {name}?" for name in MADE_UP]
    refused = [prompt for prompt in asked if model.generate(prompt, 8, temperature=0).startswith(NO_ANSWER)]
    if refused:
        yield Example(
            "Does it know what it does not know?",
            f"Asked for the capitals of {len(asked)} made-up countries, it says “I don't know” for {len(refused)}. "
            "Try one of your own.",
            {"page": "facts", "ask": refused[0]},
        )


def _prose(model: pkm.Model) -> Iterator[Example]:
    """The strongest read of a whole word whose slot's label foretells the next word, if there is one."""
    layer = model.layers[-1]
    trace, reads = model.trace(VOYAGE, layer), []
    for token, (word, following) in enumerate(zip(trace.tokens, trace.tokens[1:], strict=False)):
        for slot, label, weight in model.slots(layer).labelled(trace.strongest(token, 5)):
            if word[0] == following[0] == " " and following.strip() in label.promotes.split(", "):
                reads.append((len(following) > 4, weight, token, slot, label))
    if reads:
        *_, token, slot, label = max(reads)
        yield Example(
            "What do slots do in ordinary text?",
            f"Some foretell the next word. In layer {layer}, {quoted(trace.tokens[token])} reads slot {slot}, which "
            f"promotes {label.promotes}.",
            {"text": VOYAGE, "layer": layer, "token": token, "slot": slot},
        )


def main() -> None:
    steps = [example._asdict() for example in tour(pkm.load("scholar", "cpu"))]
    Path(SCHOLAR_TOUR).write_text(json.dumps(steps, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")
    for step in steps:
        print(step["question"], step["finding"])


if __name__ == "__main__":
    main()
