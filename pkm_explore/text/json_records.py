"""The records of a JSON file: a list of objects, or one object on each line."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Any

from pkm_explore.errors import UserError
from pkm_explore.text.decoding import LONGEST_LINE, at_most
from pkm_explore.text.records import FENCE, Record

FORMS = 'the file must hold a list of objects such as {"name": "value"}, or one object on each line'


@dataclass(frozen=True)
class Numeral:
    """A number as it was written, so that 1.50 keeps its zero and 0.0000005 gets no exponent."""

    text: str

    def __str__(self) -> str:
        return self.text


def json_records(lines: Iterator[str]) -> Iterator[Record]:
    """The content tells the two forms apart, because programs write both under the name .json."""
    lines = ("\n" if line.startswith(FENCE) else line for line in lines)
    started = False
    for number, line in enumerate(lines, start=1):
        line = line.removeprefix("\ufeff")  # joined files keep their byte-order marks
        if not line.strip():
            continue
        if not started and line.lstrip().startswith("["):
            # Unlike lines, a list has to be in memory all at once.
            text = "".join(at_most(chain([line], lines), LONGEST_LINE, "save it with one object on each line"))
            for count, value in enumerate(_parse(text, number), start=1):
                yield _record(value, f"record {count}")
            return
        started = True
        yield _record(_parse(line, number), f"line {number}")


def _parse(text: str, first_line: int) -> Any:
    try:
        return json.loads(text.strip(), strict=False, parse_float=Numeral)
    except json.JSONDecodeError as error:
        raise UserError(f"line {first_line + error.lineno - 1} is not valid JSON ({error.msg}): {FORMS}") from error
    except (ValueError, RecursionError) as error:
        raise UserError(f"line {first_line} is not valid JSON (too large or too deeply nested)") from error


def _record(value: object, place: str) -> Record:
    if not isinstance(value, dict):
        raise UserError(f"{place} is not a JSON object: {FORMS}")
    return Record(place, list(value), list(value.values()))
