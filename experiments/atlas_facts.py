"""What does `atlas` know, where does it keep it, and can it be taught?"""

import time
from contextlib import suppress
from random import Random
from statistics import fmean, median

import pkm_explore as pkm
from experiments.beds.facts import begun, drawn_by_wrong_openings, prose_loss
from experiments.harness import Figures, Harness
from pkm_explore.analysis.prediction import without_memory
from pkm_explore.errors import UserError
from pkm_explore.models.fast_copy import fast_copy
from scripts.atlas_table import TAUGHT, UNSEEN, Entry, entries, worded

# New subjects are made up from these pieces. Many share a first or a last part, as real names do.
STARTS = ["Blor", "Quan", "Zem", "Tar", "Vel", "Morr", "Kest", "Ond", "Pell", "Grim", "Sav", "Hul"]
ENDS = ["via", "dria", "ovar", "mouth", "istan", "burg", "essa", "ika", "ford", "anor"]
GIVEN_NAMES = ["Anna", "Tom", "Mira", "Jon", "Lena"]
BORN = ["{} was born in", "{} is originally from", "The birthplace of {} is", "{} was born in the city of"]
SAMPLED = 300
# The practice that made atlas varied the wordings that it was given, and could arrive at these by itself.
REACHABLE = ("{}'s capital is", "{}'s chemical symbol is", "{}'s atomic number is", "The atomic number for {} is")
NEVER_PRACTISED = {name: [form for form in forms if form not in REACHABLE] for name, forms in UNSEEN.items()}


def facts_of(entry: Entry, wordings: dict[str, list[str]]) -> list[pkm.Fact]:
    pairs = (worded(entry, wording) for wording in wordings[entry.relation])
    return [pkm.Fact(prompt, f" {entry.answer}", subject) for prompt, subject in pairs]


def knowing(model: pkm.Model, harness: Harness, chance: Random) -> Figures:
    """Recall in the first wording that was taught and in the wordings that were not, with two controls.

    Without the memory, the base should fail. After a question that no fact answers, the answer should not come.
    """
    chosen = chance.sample(entries(), harness.size(SAMPLED, 8))
    firsts = [facts_of(entry, TAUGHT)[0] for entry in chosen]
    unseen = [chance.choice(facts_of(entry, NEVER_PRACTISED)) for entry in chosen]
    with without_memory(model.core):
        before = {
            "recall_before": fmean(model.knows(firsts)),
            "unseen_before": fmean(model.knows(unseen)),
        }
    figures = {"facts": len(chosen), "recall": fmean(model.knows(firsts)), "unseen": fmean(model.knows(unseen))}
    figures |= {
        "recall_begun": fmean(begun(model.core, firsts)),
        "unseen_begun": fmean(begun(model.core, unseen)),
        "wrong_question": drawn_by_wrong_openings(model.core, firsts, chance),
    }
    return figures | before


def reading(model: pkm.Model, harness: Harness, chance: Random) -> Figures:
    fast, documents = fast_copy(model.core).model, list(harness.valid_documents())[: harness.size(None, 1)]
    with without_memory(model.core):
        before = prose_loss(fast, documents)
    return {"loss_before": before, "loss_rise": prose_loss(fast, documents) - before}


def silencing(model: pkm.Model, harness: Harness, chance: Random) -> Figures:
    """Silence the four slots that `attribute` ranks first. The control silences four other written slots."""
    facts = [(entry, facts_of(entry, TAUGHT)[0]) for entry in entries()]
    gone, gone_by_chance, kept, written = [], [], [], model.slots().filled.tolist()
    for entry, fact in chance.sample(facts, harness.size(200, 2)):
        silenced = model.silence([slot for slot, _ in model.attribute(fact.prompt, fact.answer).slots[:4]])
        # Those most at risk: facts of the same kind with the same answer, and others of the same kind.
        others = [other for its, other in facts if its.relation == entry.relation and its.subject != entry.subject]
        alike = [other for other in others if other.answer == fact.answer]
        neighbours = chance.sample(alike, min(len(alike), 3)) + chance.sample(others, 3)
        holds, *still = begun(silenced.core, [fact, *neighbours])
        gone.append(not holds)
        kept += still
        gone_by_chance.append(not begun(model.silence(chance.sample(written, 4)).core, [fact])[0])
    return {"gone": fmean(gone), "gone_by_chance": fmean(gone_by_chance), "others_kept": fmean(kept)}


Case = tuple[pkm.Fact, list[pkm.Fact], list[pkm.Fact], list[str]]
"""A fact to teach, its rewordings, the same subject's other facts, and look-alike prompts."""


def changes(count: int, chance: Random) -> list[Case]:
    """Half are about cities, which have one fact each, and half about countries and elements, which have several."""
    known, cases = entries(), []
    by_subject = {entry.subject: entry for entry in chance.sample(known, len(known))}
    cities = [entry for entry in by_subject.values() if entry.relation == "country"][: count // 2]
    chosen = cities + [entry for entry in by_subject.values() if entry.relation != "country"][: count - len(cities)]
    for entry in chosen:
        alike = [other for other in known if other.relation == entry.relation]
        changed = entry._replace(
            answer=chance.choice([other.answer for other in alike if other.answer != entry.answer])
        )
        siblings = [other for other in known if other.subject == entry.subject and other != entry]
        spared = chance.sample([other for other in alike if other not in chosen], 3)
        firsts = ([facts_of(each, TAUGHT)[0] for each in group] for group in ([changed], siblings, spared))
        (fact,), others, look_alikes = firsts
        cases.append((fact, facts_of(changed, NEVER_PRACTISED), others, [each.prompt for each in look_alikes]))
    return cases


def inventions(count: int, chance: Random) -> list[Case]:
    """Made-up countries and cities in a wording that atlas knows, and made-up people in one that it does not."""
    names, known, cases = chance.sample([start + end for start in STARTS for end in ENDS], 2 * count), entries(), []
    for number, (name, untaught) in enumerate(zip(names[:count], names[count:], strict=True)):
        relation = ("capital", "country", "born")[number % 3]
        answer = chance.choice(
            [entry.answer for entry in known if entry.relation == relation.replace("born", "capital")]
        )
        if relation == "born":
            given_name = chance.choice(GIVEN_NAMES)
            name, untaught, forms = f"{given_name} {name}", f"{given_name} {untaught}", BORN
        else:
            forms = TAUGHT[relation][:1] + NEVER_PRACTISED[relation]
        fact, *reworded = (pkm.Fact(form.format(name), f" {answer}") for form in forms)
        cases.append((fact, reworded, [], [forms[0].format(untaught)]))
    return cases


def teaching(model: pkm.Model, harness: Harness, chance: Random) -> Figures:
    """Facts are taught in turn, and judged at the end. `teach` borrows other wordings where atlas has the given one."""
    count = harness.size(20, 1)
    cases = chance.sample(changes(count, chance) + inventions(count, chance), 2 * count)
    taught, seconds = model, []
    for fact, *_ in cases:
        began = time.process_time()
        with suppress(UserError):
            taught = taught.teach(fact.prompt, fact.answer)
        seconds.append(time.process_time() - began)
    facts, *lists = zip(*cases, strict=True)
    reworded, others, prompts = ([each for part in parts for each in part] for parts in lists)
    same = [taught.predict(prompt, 1)[0][0] == model.predict(prompt, 1)[0][0] for prompt in prompts]
    recorded = [found for fact in facts if (found := taught.core.knowledge.find(fact.prompt))]
    documents = list(harness.valid_documents())[: harness.size(None, 1)]
    before, after = (prose_loss(fast_copy(each.core).model, documents, most_tokens=192) for each in (model, taught))
    return {
        "taught": len(facts),
        "hold": sum(taught.knows(facts)),
        "reworded": fmean(taught.knows(reworded)),
        "taught_wrong_question": drawn_by_wrong_openings(taught.core, recorded, chance),
        "look_alikes_kept": fmean(same),
        "subjects_others_kept": fmean(begun(taught.core, others)),
        "teaching_loss_rise": after - before,
        "median_seconds": median(seconds),
        "most_seconds": max(seconds),
    }


PARTS = {part.__name__: part for part in (knowing, reading, silencing, teaching)}


def measure(harness: Harness, part: str, seed: int) -> Figures:
    return PARTS[part](pkm.load("atlas", "cpu"), harness, Random(seed))


def run(harness: Harness) -> None:
    harness.once(measure, [{"part": part, "text": harness.text_digest} for part in PARTS])
