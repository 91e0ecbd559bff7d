"""The other text that an edit should leave as it was."""

from collections.abc import Sequence
from random import Random

from pkm_explore.analysis.facts.answers import Question, as_question
from pkm_explore.editing import prose
from pkm_explore.editing.near_misses import near_misses
from pkm_explore.editing.wordings import Wordings, filled, template_of
from pkm_explore.models.facts import phrase_of
from pkm_explore.models.language_model import LanguageModel
from pkm_explore.sheets import forms
from pkm_explore.sheets.sheet import Cell
from pkm_explore.sheets.typing_habits import carelessly
from pkm_explore.sheets.unanswerable import OTHER_NOUNS

REPLAYED, SPELLED, BACKGROUND = 12, 8, 48  # texts
FACTS_A_PASSAGE, PASSAGE_TOKENS = 8, 24


def replay_for(model: LanguageModel, new: Sequence[Wordings], holds_facts: bool, chance: Random) -> list[Question]:
    """For one step."""
    if holds_facts:  # only text that names a subject reads its rows
        return [_passage(model, *prose.passage_about(each.subject, chance)) for each in new[::FACTS_A_PASSAGE]]
    texts = [_replayed(model, chance.choice(new), chance) for _ in range(max(REPLAYED, len(new)))]
    return texts + [text for each in chance.choices(new, k=SPELLED) for text in _spelled_alike(model, each, chance)]


def background_for(model: LanguageModel, new: Sequence[Wordings], chance: Random) -> list[Question]:
    """Texts whose rows should be left alone: the same wordings, about other subjects.

    The wordings of a new sheet are left free, since the model has yet to learn what its columns ask for.
    """
    if len(new) != 1 and all(each.cell and not _same_column(model, each) for each in new):
        return [anything(model, chance) for _ in range(BACKGROUND)]
    return [_next_token(model, look_alike(model, chance.choice(new), chance)) for _ in range(BACKGROUND)]


def look_alike(model: LanguageModel, wordings: Wordings, chance: Random) -> str:
    """One of the prompts about another subject, or some prose that ends as the prompt does."""
    fact, luck, cells = wordings.any(chance), chance.random(), _same_column(model, wordings)
    if luck < 0.25 and not wordings.cell:
        return prose.ending_in(fact.prompt.split()[-1], chance)
    if luck < 0.8 and cells:  # names that end alike read many of the same rows
        names = (cell.row.names[0] for cell in chance.choices(cells, k=chance.choice((1, 10, 300))))
        others = [name for name in names if name != wordings.subject] or [prose.some_name(chance)]
        name = max(others, key=lambda name: _shared_ending(name, wordings.subject))
    else:
        name = chance.choice([*near_misses(model, wordings.subject, 2, chance), prose.some_name(chance)])
    if phrase_of(fact.subject) in phrase_of(name):
        return look_alike(model, wordings, chance)
    return filled(template_of(fact), name, "").prompt


def anything(model: LanguageModel, chance: Random) -> Question:
    """Mostly a fact that the model was trained on, if there are such, and otherwise some prose."""
    knowledge, luck = model.stored_knowledge, chance.random()
    if not knowledge.trained_on or luck < 0.1:
        first, _, rest = prose.some_words(chance, 9).partition(" ")
        return _passage(model, first, f" {rest}")
    if sheet := next(iter(knowledge.sheets), None):
        prompt, answer, _ = (sheet.any_cell(chance) if luck < 0.3 else chance.choice(sheet.cells)).any_wording(chance)
    else:
        prompt, answer, _ = chance.choice(knowledge.facts)
    return as_question(model, carelessly(prompt, chance), f"{answer}.")


def _replayed(model: LanguageModel, new: Wordings, chance: Random) -> Question:
    luck, noun, is_trained_on = chance.random(), chance.choice(OTHER_NOUNS), model.stored_knowledge.trained_on
    # A new subject gets fewer look-alikes and more of the other questions, which it has never learned to refuse.
    is_known = phrase_of(new.subject) in model.stored_knowledge.by_subject
    if luck < (0.9 if not is_trained_on else 0.5 if is_known else 0.25):
        return _next_token(model, look_alike(model, new, chance))
    if is_trained_on and luck < 0.65 and not (new.cell and noun in new.cell.column.names):
        # Without these, every question about the subject would get the new answer.
        wording = forms.settled(chance.choice(forms.GENERIC_FORMS), chance.choice)
        return _next_token(model, forms.filled(wording, new.subject, noun))
    return anything(model, chance)


def _spelled_alike(model: LanguageModel, new: Wordings, chance: Random) -> list[Question]:
    """A stored fact whose answer has tokens of the new answer or of the subject, and so reads the same rows.

    The rows that spell "rupiah" serve "rupee" too, and those of the subject "Austria" also end the answer "Austria".
    """
    knowledge, pieces = model.stored_knowledge, model.tokenizer.split(new.listed[0].answer).pieces
    if not knowledge.trained_on:
        return []
    if len(pieces) > 1 and chance.random() < 0.6:
        groups = knowledge.begun_by(phrase_of("".join(pieces[: chance.randrange(1, len(pieces))])))
    else:
        groups = knowledge.spelled_with(phrase_of(new.subject))
    facts = [chance.choice(chance.choice(groups))] if groups else []
    return [as_question(model, prompt, f"{answer}.") for prompt, answer, subject in facts if subject != new.subject]


def _same_column(model: LanguageModel, wordings: Wordings) -> list[Cell]:
    """The model's stored facts of the same kind."""
    sheets = model.stored_knowledge.sheets
    return sheets[0].cells_by_column.get(wordings.cell.column, []) if sheets and wordings.cell else []


def _shared_ending(one: str, other: str) -> int:
    return sum(one[-length:] == other[-length:] for length in range(1, len(one) + 1))


def _passage(model: LanguageModel, start: str, rest: str) -> Question:
    prompt, more = model.tokenizer.encode([start, rest])
    return Question(prompt[-model.context // 3 :], more[: min(PASSAGE_TOKENS, model.context // 2)] or [0])


def _next_token(model: LanguageModel, prompt: str) -> Question:
    return Question(model.tokenizer.encode([prompt])[0], [0])
