"""A question that was typed on Facts, as the model is given it. The other pages show it too."""

from random import Random

from pkm_explore.api import Model
from pkm_explore.editing.subjects import subject_of
from pkm_explore.models.facts import Fact

from .examples import EXAMPLES


def as_prompt(model: Model, typed: str) -> str:
    """A pretrained model only continues a text, and after a bare question it starts a new line."""
    typed, core = typed.strip(), model.core
    if typed.endswith("?") and not core.stored_knowledge.trained_on and core.knowledge.find(typed) is None:
        return f"Question: {typed.removeprefix('Question: ')} Answer:"
    return typed


def end_of_subject(model: Model, prompt: str) -> int | None:
    """The place of the subject's last character, since its last token is the one that fetches its facts."""
    subject = subject_of(model.core, prompt)
    return prompt.rindex(subject) + len(subject) - 1 if subject and subject in prompt else None


def opening_fact(name: str, model: Model) -> Fact | None:
    """The first that the model's tour asks for, or else its first."""
    knowledge = model.core.knowledge
    asked = (knowledge.find(example.link["ask"]) for example in EXAMPLES.get(name, []) if "ask" in example.link)
    return next(filter(None, asked), knowledge.facts[0] if knowledge.facts else None)


def wordings(model: Model, fact: Fact, most: int) -> list[str]:
    """Stored prompts that ask for the fact, and always the same ones."""
    knowledge, chance = model.core.knowledge, Random(0)
    prompts = [each.prompt for each in knowledge.wordings_of(fact)]
    if cell := knowledge.cell_of(fact.prompt):
        prompts += [cell.any_wording(chance)[0] for _ in range(2 * most)]
    return list(dict.fromkeys(prompts))[:most]
