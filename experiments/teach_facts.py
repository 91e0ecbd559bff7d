"""Does teaching a trained memory work, spare look-alike prompts, and last?"""

import time
from contextlib import suppress

import pkm_explore as pkm
from experiments.harness import Figures, Harness
from pkm_explore.errors import UserError

# template: (subjects, {a subject: its new answer}). A fact's other six subjects are kept and held out by turns.
FACTS = {
    "The capital of {} is": (
        ["France", "Spain", "Japan", "Egypt", "Canada", "Russia", "Brazil"],
        {"France": " Rome", "Japan": " Lima", "Egypt": " Timbuktu", "Brazil": " Oslo"},
    ),
    "People in {} speak": (
        ["Germany", "Italy", "China", "Mexico", "Sweden", "Turkey", "India"],
        {"Germany": " Korean", "China": " Welsh", "Mexico": " Swahili", "Sweden": " Thai"},
    ),
    "{} is famous for playing": (
        ["Michael Jordan", "Lionel Messi", "Roger Federer", "Tiger Woods", "Jimi Hendrix", "Tom Brady", "Babe Ruth"],
        {"Michael Jordan": " chess", "Roger Federer": " drums", "Tiger Woods": " cricket", "Babe Ruth": " tuba"},
    ),
    "The {} was invented by": (
        ["telephone", "light bulb", "radio", "bicycle", "airplane", "piano", "computer"],
        {"telephone": " Mozart", "radio": " Cleopatra", "bicycle": " pirates", "piano": " Isaac Newton"},
    ),
    "The favourite food of a {} is": (
        ["cat", "dog", "horse", "rabbit", "monkey", "mouse", "bear"],
        {"cat": " lettuce", "horse": " pizza", "monkey": " soup", "bear": " ice cream"},
    ),
}
COUNTRIES = (
    "France Spain Italy Germany Japan Egypt Canada Russia China Peru "
    "India Brazil Mexico Sweden Norway Greece Turkey Poland Kenya Chile"
)
CITIES = (
    "Rome Paris London Moscow Berlin Boston Madrid Tokyo Dublin Vienna "
    "Oslo Lima Cairo Athens Lisbon Sydney Chicago Delhi Venice Prague"
)


def one_at_a_time(model: pkm.Model, count: int) -> Figures:
    """Each fact is taught to the unedited model, with three prompts to keep. Three more are held out."""
    cases = [(form, subject, answer) for form, (_, answers) in FACTS.items() for subject, answer in answers.items()]
    learned = held_out_kept = 0
    for form, subject, answer in cases[:count]:
        others = [form.format(other) for other in FACTS[form][0] if other != subject]
        with suppress(UserError):  # a fact that is refused counts against both figures
            taught = model.teach(form.format(subject), answer, keep=others[::2])
            learned += taught.knows([pkm.Fact(form.format(subject), answer)])[0]
            held_out_kept += sum(taught.predict(other)[0][0] == model.predict(other)[0][0] for other in others[1::2])
    return {"learned": learned, "held_out_kept": held_out_kept}


def in_turn(model: pkm.Model, count: int) -> Figures:
    """Facts of one form are taught one after another, and the edits pass through a file after each."""
    pairs = zip(COUNTRIES.split(), CITIES.split(), strict=True)
    facts, taught = [pkm.Fact(f"The capital of {country} is", f" {city}") for country, city in pairs][:count], model
    for fact in facts:
        with suppress(UserError):
            taught = model.load_edits(taught.teach(fact.prompt, fact.answer).edits_as_bytes())
    return {"hold_at_the_end": sum(taught.knows(facts))}


def measure(harness: Harness, model: str, seed: int) -> Figures:
    opened, count, began = pkm.load(model, "cpu"), harness.size(20, 1), time.process_time()
    figures = {"facts": count, **one_at_a_time(opened, count), **in_turn(opened, count)}
    return figures | {"seconds_a_fact": (time.process_time() - began) / (2 * count)}


def run(harness: Harness) -> None:
    harness.once(measure, [{"model": "tiny"}, {"model": "distilgpt2"}])
