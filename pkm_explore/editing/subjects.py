"""Work out which part of a prompt is its subject, when the user has not said."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from pkm_explore.editing import prose
from pkm_explore.errors import UserError
from pkm_explore.models.facts import Fact, phrase_of
from pkm_explore.models.language_model import LanguageModel

COMMON = 2e-4  # a word with this share of prose is a plain word, even where it opens a sentence with a capital
LONGEST = 8  # words
_WORD = re.compile(r"\w+(?:(?:[-.&]|['’](?!s\b))\w+)*")
_JOINING = {"of", "the", "and", "de", "da", "del", "la", "le", "van", "von", "der", "es", "al", "upon", "at"}
_LEADING = {"the", "a", "an", "of", "in", "for", "my", "our"}
_LABELS = {"Question", "Answer", "Q", "A", "I"}
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]{5}")  # Thai to Chinese


def subject_of(model: LanguageModel, prompt: str) -> str | None:
    return _stored_subject(model, prompt) or with_subjects([Fact(prompt, "")], model.knowledge.by_subject)[0].subject


def with_subjects_for(model: LanguageModel, facts: Sequence[Fact]) -> list[Fact]:
    """In a fact memory, the subject's last token draws the answer. A wrong subject would answer other questions."""
    named = [fact._replace(subject=fact.subject or _stored_subject(model, fact.prompt)) for fact in facts]
    guessed = with_subjects(named, model.knowledge.by_subject)
    for fact, guess in zip(named, guessed, strict=True):
        if not fact.subject and _UNSPACED.search(guess.subject or "") and any(map(model.holds_facts, model.memories)):
            raise UserError(f"The words of {fact.prompt!r} have no spaces between them, so its subject must be given")
    return guessed


def with_subjects(facts: Sequence[Fact], known: Collection[str] = ()) -> list[Fact]:
    """`known` holds the phrases that a model already has as subjects."""
    answers_with = defaultdict(set)
    for fact in facts:
        for word in _WORD.findall(fact.prompt):
            answers_with[word.casefold()].add(fact.answer)
    # A word of the wording comes with many answers, and a word of the subject with few.
    spread = {word: len(answers) for word, answers in answers_with.items()}
    return [fact if fact.subject else fact._replace(subject=_subject(fact.prompt, spread, known)) for fact in facts]


def _stored_subject(model: LanguageModel, prompt: str) -> str | None:
    """That of the stored fact which the prompt asks for, as the prompt spells it."""
    stored = model.knowledge.find(prompt)
    found = re.search(re.escape(stored.subject or ""), prompt, re.IGNORECASE) if stored else None
    return found[0] if found else None


def _subject(prompt: str, spread: dict[str, int], known: Collection[str]) -> str:
    """A name if there is one, and otherwise the most unusual word."""
    words = list(_WORD.finditer(prompt))
    if not words:
        return prompt.strip()
    least = min(spread[word[0].casefold()] for word in words)
    names = _names(prompt, words)
    inside_names = {place for first, last in names for place in range(first, last + 1)}
    plain = [(place, place) for place in range(len(words)) if place not in inside_names]
    known_spans = [
        (first, last)
        for first in range(len(words))
        for last in range(first, min(first + LONGEST, len(words)))
        if phrase_of(prompt[words[first].start() : words[last].end()]) in known
        and not any(start < first <= end or start <= last < end for start, end in names)
    ]

    def merit(span: tuple[int, int]) -> tuple[float, ...]:
        first, last = span
        own = [word[0] for word in words[first : last + 1]]
        is_of_the_wording = min(spread[word.casefold()] for word in own) > max(2 * least, 6)
        is_name = span in names
        led = first == 0 or words[first - 1][0].casefold() in _LEADING
        is_noun = is_name or (led and prose.frequency(own[-1]) < 5 * COMMON)
        is_owned = not is_name and re.match(r"( \w+)? of ", prompt[words[last].end() :])  # as in "the main town of"
        rarity = 0 if is_name else -prose.frequency(own[-1])
        return not is_of_the_wording, is_name, span in known_spans, is_noun and not is_owned, last - first, rarity

    first, last = max(names + known_spans + plain, key=merit)
    # The subject's last token is where its facts are kept, so "marsh plinket" must not stop at "marsh".
    while (first, last) not in known_spans and last + 2 < len(words) and _goes_on(prompt, words[last + 1]):
        last += 1
    return prompt[words[first].start() : words[last].end()]


def _goes_on(prompt: str, word: re.Match[str]) -> bool:
    """Whether a word looks like one more noun of the subject, and not like a verb or a part of the wording."""
    is_rare = prose.frequency(word[0]) < COMMON / 4
    follows_directly = prompt[word.start() - 2].isalnum() and not prompt[: word.start()].endswith(("'s ", "’s "))
    return is_rare and follows_directly and not word[0].endswith(("ed", "s", "ing", "ly"))


def _names(prompt: str, words: list[re.Match[str]]) -> list[tuple[int, int]]:
    """Runs of words with capitals or digits, as (first, last), which may have "of" and the like inside."""
    runs: list[tuple[int, int]] = []
    for place, word in enumerate(words):
        opens_sentence = prompt[: word.start()].rstrip()[-1:] in ("", ".", "?", "!", ":")
        is_plain = opens_sentence and word[0].istitle() and prose.frequency(word[0]) > COMMON
        if word[0].islower() or word[0] in _LABELS or is_plain:
            continue
        between = prompt[words[runs[-1][1]].end() : word.start()].strip(". ").split() if runs else ["no run"]
        if _JOINING.issuperset(between):
            runs[-1] = runs[-1][0], place
        else:
            runs.append((place, place))
    return runs
