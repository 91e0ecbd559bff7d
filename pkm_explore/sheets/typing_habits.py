"""The same prompt as real people would type it: with some words of their own, and not always with care."""

from collections.abc import Sequence, Set
from random import Random

from pkm_explore.sheets.forms import is_question, settled, without_accents, words_of

BEFORE_QUESTIONS = (
    "[Hey|Hi|Hello|So|Okay|Well|Now|Sorry|Excuse me|By the way|Out of curiosity|Just wondering|Please|Tell me], ",
    "[Question|Q|Quick question|Quiz|Next one|One more|Help me out|For my homework|Here is a test]: ",
    "[And|But|So|Then] ",
)
AFTER_QUESTIONS = ("[ Answer:| A:| Thanks.| Please.| I forget.| Do you know?| It is| It's| The answer is| That is]",)
BEFORE_STATEMENTS = (
    "[As you know|Of course|Today|In fact|These days|According to my book|As far as I know|Officially|Well], ",
    "[I think|I know|I read|We learned|Everyone knows|She said|The book says|Remember|I was told|It is true] [that |]",
)


def with_stray_words(prompt: str, subject: str, names: Set[str], words: Sequence[str], chance: Random) -> str:
    """With a few of `words` put in, so that a word which no form has does not confuse a model.

    If the prompt says what it asks for, by one of `names`, they may also take the place of its other words.
    """
    mark = prompt[-1] if is_question(prompt) and not prompt.endswith(subject) else ""
    parts = prompt.removesuffix(mark).replace(subject, "\0", 1).split(" ")
    is_named = [not names.isdisjoint(words_of(part)) for part in parts]
    for _ in range(chance.choice((1, 1, 2, 3))):
        place = chance.randrange(len(parts))
        if any(is_named) and not is_named[place] and "\0" not in parts[place] and chance.random() < 0.6:
            parts[place] = chance.choice(words)
        else:
            parts[place] = " ".join(chance.sample([parts[place], chance.choice(words)], 2))
    return " ".join(parts).replace("\0", subject) + mark


def with_greeting(prompt: str, subject: str, chance: Random) -> str:
    """Sometimes with a few words before it or after it."""
    kind = chance.random()
    if kind < 0.1:
        before = settled(chance.choice(BEFORE_QUESTIONS if is_question(prompt) else BEFORE_STATEMENTS), chance.choice)
        keeps_capital = before.endswith(": ") or prompt.startswith((subject or "I ", "I ", "I'"))
        return before + (prompt if keeps_capital else prompt[0].lower() + prompt[1:])
    if kind < 0.14 and prompt.endswith("?"):
        return prompt + settled(chance.choice(AFTER_QUESTIONS), chance.choice)
    return prompt


def carelessly(prompt: str, chance: Random) -> str:
    if not prompt.isascii() and chance.random() < 0.5:
        prompt = without_accents(prompt)
    if "'" in prompt and chance.random() < 0.25:
        prompt = prompt.replace("'", chance.choice(("’", "’", "")))
    kind = chance.random()
    if kind < 0.13:
        prompt = prompt.lower()
    elif kind < 0.18:
        prompt = prompt[0].lower() + prompt[1:]
    if chance.random() < (0.6 if kind < 0.18 else 0.08):
        prompt = prompt.removesuffix("?")
    return prompt
