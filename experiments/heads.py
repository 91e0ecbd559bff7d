"""Is summing heads enough, and how should 32 reads be shared between heads?"""

from experiments.beds.imitation import compare
from experiments.harness import Harness

READS = 32


def run(harness: Harness) -> None:
    sub_keys = harness.size(64, 8)
    summed = [{"sub_keys": sub_keys, "combine": "sum", "heads": heads, "k": READS // heads} for heads in (1, 2, 4, 8)]
    # Four concatenated heads read rows a quarter as wide. Twice the sub-keys give the table its weights back.
    concatenated = [{"sub_keys": n, "combine": "concat"} for n in (sub_keys, 2 * sub_keys)]
    compare(harness, summed + concatenated)
