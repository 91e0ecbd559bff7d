"""Do uneven queries kill slots, and which normalisation saves them?"""

from experiments.beds.imitation import compare
from experiments.harness import Harness
from pkm_explore.memory.config import QUERY_NORMS


def run(harness: Harness) -> None:
    sizes = harness.size((32, 128, 384), (4, 8))
    compare(harness, [{"sub_keys": sub_keys, "query_norm": norm} for sub_keys in sizes for norm in QUERY_NORMS])
