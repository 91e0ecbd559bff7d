"""A form is a wording with gaps, such as "[What|Which] is the {name} of {subject}?".

`{subject}` stands for a row's subject and `{name}` for a name of the column. Square brackets hold alternatives, of
which one may be empty. A form is a question if it ends in ? or . or :, and otherwise it opens a sentence.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence

from pkm_explore.errors import UserError

SUBJECT, NAME = "{subject}", "{name}"
MOST_WAYS = 5000  # to settle one form. A sheet lists them all, to recognise its prompts
Choose = Callable[[Sequence[str]], str]

GENERIC_FORMS = (
    "[What is|What's|Which is] the {name} [of|of|of|for|in] {subject}?",
    "The {name} [of|of|of|for|in] {subject} is[| called| known as| named]",
    "[What is|What's] {subject}'s {name}[|| called]?",
    "{subject}'s {name} is[|| called| known as]",
    "[What|Which] {name} does {subject} [have|use|go by|belong to]?",
    "{subject} [has|uses|goes by] [the|as its|for its] {name}",
    "[Tell me|Name|Give me|Give|State|Say|Show me|Find|Look up] [the {name} of {subject}|{subject}'s {name}].",
    "[Can|Could|Would|Will] you [|please ][tell me|name|give me|say|remind me of|recall] the {name} of {subject}?",
    "[Do you know|Do you remember|Any idea|Who knows|Can you tell me] [what|which] the {name} of {subject} is?",
    "[Do you know|Do you happen to know|Does anyone know|May I ask] [the {name} of {subject}|{subject}'s {name}]?",
    "[I wonder|I forget|I want to know|I'd like to know|Remind me|Tell me] what {subject}'s {name} is.",
    "[I need|I am looking for|I forgot|I can't remember|I never learned] the {name} [of|for] {subject}.",
    "[{name} of {subject}|{subject} {name}|{subject}'s {name}|{name} for {subject}|{subject}, {name}][?|:]",
    "[In|For|As for|With|Speaking of] {subject}, [the|its|their] {name} is",
    "[In|For|As for|About|Speaking of|Regarding] {subject}, [what is|what's|which is] [the|its|their] {name}?",
    "[{subject} has|{subject} uses] [what|which] {name}?",
    "[The {name} of {subject}|{subject}'s {name}] is [what|which one|called what]?",
    "The {name} [that|which] {subject} [has|uses|was given] is",
    "The {name} [used by|used in|used for|given for|given to|listed for|that belongs to] {subject} is",
    "[What|Which] {name} [is used by|is used in|is used for|is listed for|goes with|belongs to] {subject}?",
    "[If you ask for|When you look up|If you check|Ask anyone] the {name} of {subject}, [it is|you get|the answer is]",
    "[I am thinking of|I read about|Think of|Let us talk about|Take] {subject}. [What is its {name}?|Its {name} is]",
    "[What is the name of|What do you call|What do they call|How do you write] the {name} of {subject}?",
)

_INNERMOST_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_WORDS = re.compile(r"[^\W_]+|[+#]")


def settled(form: str, choose: Choose) -> str:
    """The form with one alternative chosen in each pair of brackets."""
    while "[" in form:
        form = _INNERMOST_BRACKETS.sub(lambda found: choose(found[1].split("|")), form)
    return form


def alternatives(form: str) -> set[str]:
    """Every way to settle the form."""
    found = _INNERMOST_BRACKETS.search(form)
    if found is None:
        return {form}
    choices = {form[: found.start()] + choice + form[found.end() :] for choice in found[1].split("|")}
    return set().union(*map(alternatives, choices))


def filled(wording: str, subject: str, name: str) -> str:
    """A settled form with its gaps filled, and a capital at its start."""
    text = subject.join(part.replace(NAME, name) for part in wording.split(SUBJECT))
    return text[0].upper() + text[1:]


def is_question(wording: str) -> bool:
    return wording.endswith(("?", ".", ":"))


def without_accents(text: str) -> str:
    return "".join(letter for letter in unicodedata.normalize("NFKD", text) if not unicodedata.combining(letter))


def words_of(text: str) -> tuple[str, ...]:
    """What is left of a text however carelessly it was typed: no capitals, accents or punctuation."""
    plain = text.lower() if text.isascii() else without_accents(text).casefold()
    return tuple(_WORDS.findall(plain.replace("'", "").replace("’", "")))


def _ways(form: str) -> int:
    """How many ways there are to settle the form, counted without listing them."""

    def product(text: str) -> int:
        return math.prod(int(count) for count in re.findall("\0(\\d+)\0", text))

    while "[" in form:
        form = _INNERMOST_BRACKETS.sub(lambda found: f"\0{sum(map(product, found[1].split('|')))}\0", form)
    return product(form)


def check_form(form: str) -> None:
    bare, changes = form, 1
    while changes:
        bare, changes = _INNERMOST_BRACKETS.subn("", bare)
    if "[" in bare or "]" in bare:
        raise UserError(f"The form {form!r} has a square bracket without its partner")
    if _ways(form) > MOST_WAYS:
        raise UserError(f"The form {form!r:.80} has too many alternatives: split it into several")
    if any(wording.count(SUBJECT) != 1 for wording in alternatives(form)):
        raise UserError(f"The form {form!r} must contain {SUBJECT} exactly once")
    if "{" in form.replace(SUBJECT, "").replace(NAME, ""):
        raise UserError(f"The form {form!r} has a gap other than {SUBJECT} and {NAME}")
