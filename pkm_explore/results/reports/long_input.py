"""Unlimiformer's time and memory, by the length of the input."""

from collections.abc import Iterator

from pkm_explore.results.stored import FindRuns, grouped
from pkm_explore.results.tables import rows

COLUMNS = {
    "encode, CPU s": ("encode_seconds", ".1f"),
    "generate 20 tokens, CPU s": ("generate_seconds", ".1f"),
    "CPU ms an input token": ("milliseconds_a_token", ".2f"),
    "peak memory, GB": ("peak_gigabytes", ".2f"),
}


def tables(runs: FindRuns) -> Iterator[str]:
    named = {f"{tokens:,}": group for (tokens,), group in grouped(runs("timing"), "tokens").items()}
    yield rows("input tokens", named, COLUMNS)
