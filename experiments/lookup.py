"""Does Unlimiformer let the lookup demonstration answer from lists far longer than it was trained on?"""

from experiments.beds.summarising import EVERY, first_tokens
from experiments.harness import Figures, Harness
from pkm_explore.attention.lookup import LONGEST_TRAINING_LIST, lookup_pairs, lookup_reader, lookup_text


def measure(harness: Harness, pairs: int, seed: int) -> Figures:
    """Asks for every key of three lists."""
    reader, lists = lookup_reader(), [lookup_pairs(pairs, seed + number) for number in range(harness.size(3, 1))]
    correct = dict.fromkeys(["truncated", "k = 1", "k = 16", "every state"], 0)
    for values in lists:
        whole = reader.encode(lookup_text(values))
        cut = reader.encode(first_tokens(reader, lookup_text(values), reader.window))
        for way, document, k in zip(correct, [cut, whole, whole, whole], [EVERY, 1, 16, EVERY], strict=True):
            for key, value in values.items():
                correct[way] += reader.generate(document, start=key, k=k, max_new_tokens=1) == value
    questions = len(lists) * pairs
    return {"questions": questions, "correct": {way: count / questions for way, count in correct.items()}}


def run(harness: Harness) -> None:
    harness.once(measure, [{"pairs": pairs} for pairs in harness.size((LONGEST_TRAINING_LIST, 100, 800), (20,))])
