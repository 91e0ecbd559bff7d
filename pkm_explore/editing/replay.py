"""The batches on which a trained memory is finetuned: new facts in fresh wordings, beside text to leave as it was."""

from collections.abc import Sequence
from random import Random

from pkm_explore.analysis.facts.answers import Goal, Question, as_question, goal_of
from pkm_explore.editing import prose
from pkm_explore.editing.checks import EditCheck
from pkm_explore.editing.finetuning import Batch
from pkm_explore.editing.near_misses import near_misses
from pkm_explore.editing.wordings import Wordings, filled, template_of
from pkm_explore.models.facts import Fact, phrase_of
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.sheets import forms
from pkm_explore.sheets.typing_habits import carelessly
from pkm_explore.sheets.unanswerable import OTHER_NOUNS

MARGIN, LONE_MARGIN = 4.0, 1.0  # with one wording to learn from, a wide lead would only spill further
DRAWS, LONE_DRAWS = 30, 3  # of each fact in a round
FEWEST_BATCHES, MOST_GOALS, FEWEST_REPLAYED = 5, 24, 16
BACKGROUND = 48  # texts


def batches_for(
    model: LanguageModel, new: Sequence[Wordings], kept: Sequence[Wordings], insisted: list[EditCheck], chance: Random
) -> list[Batch]:
    """`kept` are the facts most at risk. The goals in `insisted` are practised as they are."""
    drawn = [wordings for wordings in new for _ in range(DRAWS if wordings.is_varied else LONE_DRAWS)]
    chance.shuffle(drawn)
    count, batches = max(len(drawn) // MOST_GOALS, min(len(drawn), FEWEST_BATCHES)), []
    for number in range(count):
        own = drawn[number::count]
        facts = [_as_typed(model, wordings.any(chance), chance) for wordings in own]
        goals = [goal_of(model, fact, margin_for(each), each.avoid) for fact, each in zip(facts, own, strict=True)]
        goals += [check.goal for check in chance.sample(insisted, min(len(insisted), MOST_GOALS // 2))]
        replay = [
            _replayed(model, chance.choice(own), kept, chance) for _ in range(max(FEWEST_REPLAYED, 3 * len(own) // 2))
        ]
        batches.append(Batch(_fitting(model, goals), [question for question in replay if question.prompt]))
    return [batch for batch in batches if batch.goals]


def background_for(model: LanguageModel, new: Sequence[Wordings], is_indexed: bool, chance: Random) -> list[Question]:
    """Texts whose rows should be left alone. None is about the subjects, since their rows are the ones to change."""
    if model.stored_knowledge.trained_on or not new:
        return [] if is_indexed else [_anything(model, chance) for _ in range(BACKGROUND)]
    # Other models keep much of an answer in the rows of a prompt's last words, which similar prompts share.
    return [_next_token(model, look_alike(model, chance.choice(new).any(chance), chance)) for _ in range(BACKGROUND)]


def margin_for(wordings: Wordings) -> float:
    return MARGIN if wordings.is_varied or wordings.avoid else LONE_MARGIN


def prose_batches(model: LanguageModel, sentences: list[list[int]], passes: int, chance: Random) -> list[Batch]:
    """Each token of a sentence is to follow from those before it."""
    goals = [Goal(Question(ids[:1], ids[1:]), margin=LONE_MARGIN) for ids in sentences if len(ids) > 1]
    drawn = [goal for _ in range(passes) for goal in chance.sample(goals, len(goals))]
    size = min(len(goals), MOST_GOALS // 4)
    return [
        Batch(drawn[start : start + size], [_anything(model, chance) for _ in range(2 * FEWEST_REPLAYED)])
        for start in range(0, len(drawn), size)
    ]


def look_alike(model: LanguageModel, fact: Fact, chance: Random) -> str:
    """The same prompt about a near miss of its subject or about any name, or some prose that ends as it does."""
    luck = chance.random()
    if luck < 0.25:
        return prose.ending_in(fact.prompt.split()[-1], chance)
    misses = near_misses(model, fact.subject or "", 1, chance) if luck < 0.7 else []
    name = misses[0] if misses else prose.some_name(chance)
    is_the_subject = phrase_of(fact.subject) in phrase_of(name)
    return look_alike(model, fact, chance) if is_the_subject else filled(template_of(fact), name, "").prompt


def _replayed(model: LanguageModel, new: Wordings, kept: Sequence[Wordings], chance: Random) -> Question:
    luck, knowledge = chance.random(), model.stored_knowledge
    if luck < 0.35 and kept:
        return _sentence(model, chance.choice(kept).any(chance), chance)
    if not knowledge.trained_on:
        prompt = look_alike(model, new.any(chance), chance)
        return _next_token(model, prompt) if luck < 0.9 else _anything(model, chance)
    if luck < 0.45:  # or every question about the subject would get the new answer
        wording, noun = forms.settled(chance.choice(forms.GENERIC_FORMS), chance.choice), chance.choice(OTHER_NOUNS)
        is_new = new.cell is not None and noun in new.cell.column.names
        return _anything(model, chance) if is_new else _next_token(model, forms.filled(wording, new.subject, noun))
    if luck < 0.55:
        return _next_token(model, look_alike(model, new.any(chance), chance))
    return _anything(model, chance)


def _anything(model: LanguageModel, chance: Random) -> Question:
    """Mostly a fact that the model was trained on, if there are such, and otherwise some prose."""
    knowledge = model.stored_knowledge
    if knowledge.trained_on and chance.random() < 0.9:
        if not knowledge.sheets:
            return _sentence(model, chance.choice(knowledge.facts), chance)
        return _sentence(model, Fact(*chance.choice(knowledge.sheets[0].cells).any_wording(chance)), chance)
    ids = model.tokenizer.encode([prose.some_words(chance, 12)])[0][: min(12, model.context - 1)]
    return Question(ids[:1], ids[1:] or ids)


def _sentence(model: LanguageModel, fact: Fact, chance: Random) -> Question:
    return as_question(model, _as_typed(model, fact, chance).prompt, f"{fact.answer}.")


def _next_token(model: LanguageModel, prompt: str) -> Question:
    return Question(model.tokenizer.encode([prompt])[0], [0])


def _as_typed(model: LanguageModel, fact: Fact, chance: Random) -> Fact:
    """A model that was trained on careless typing reads other rows for it."""
    return fact._replace(prompt=carelessly(fact.prompt, chance)) if model.stored_knowledge.trained_on else fact


def _fitting(model: LanguageModel, goals: list[Goal]) -> list[Goal]:
    return [goal for goal in goals if sum(map(len, goal.question)) < model.context]
