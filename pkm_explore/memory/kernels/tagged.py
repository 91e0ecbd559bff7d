"""Vectors of scores that carry a sub-key's or a slot's number along when they are sorted.

A float32 score widened to float64 ends in 29 zero bits, and the tag goes in the last 24. One float64 maximum then
picks both the better score and its tag, and no two tagged scores tie. Arrays hold them as int64, so that a tag is read
with `& TAG`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from pkm_explore.memory.kernels.simd import DOUBLES, FLOATS, INTS, LONGS, Intrinsic, Vector, from_values, intrinsic

TAG = 2**24 - 1
# Tagged, an infinity would be NaN and a zero would be subnormal, which some processors treat as zero. So these stand
# in, all beyond the range of float32. NaN ranks first, as in `torch.topk`.
ZERO, INFINITY, NAN = 2.0**-200, 2.0**200, 2.0**300
LOSER = int(np.float64(-(2.0**300)).view(np.int64))  # below every tagged score


def _choose(builder: ir.IRBuilder, comparison: str, x: ir.Value, y: ir.Value) -> ir.Value:
    """x where the comparison holds, else y: a single instruction."""
    x, y = builder.bitcast(x, DOUBLES), builder.bitcast(y, DOUBLES)
    return builder.bitcast(builder.select(builder.fcmp_ordered(comparison, x, y), x, y), LONGS)


def _tagged(builder: ir.IRBuilder, scores: ir.Value, tags: ir.Value) -> ir.Value:
    wide = builder.fadd(builder.fpext(scores, DOUBLES), DOUBLES(ZERO))
    # Only infinities and NaN are changed: an infinity by the first two lines, and NaN by the third.
    wide = _choose(builder, "<", DOUBLES(INFINITY), wide)
    wide = _choose(builder, ">", DOUBLES(-INFINITY), wide)
    return builder.or_(_choose(builder, "<", wide, DOUBLES(NAN)), tags)


def _score(builder: ir.IRBuilder, tagged: ir.Value) -> ir.Value:
    wide = builder.bitcast(tagged, DOUBLES)
    is_nan = builder.fcmp_ordered(">=", wide, DOUBLES(NAN))
    return builder.select(is_nan, FLOATS(float("nan")), builder.fptrunc(wide, FLOATS))  # the tag is rounded away


@intrinsic
def tag(_: Any, scores: Vector, tags: Vector) -> Intrinsic:
    return from_values(tags(scores, tags), _tagged)


@intrinsic
def score_of(_: Any, tagged: Vector) -> Intrinsic:
    return from_values(Vector(types.float32)(tagged), _score)


@intrinsic
def larger(_: Any, x: Vector, y: Vector) -> Intrinsic:
    return from_values(x(x, y), lambda builder, x, y: _choose(builder, ">", x, y))


@intrinsic
def smaller(_: Any, x: Vector, y: Vector) -> Intrinsic:
    return from_values(x(x, y), lambda builder, x, y: _choose(builder, "<", x, y))


@intrinsic
def pair(_: Any, a: Vector, b: Vector, n: Vector) -> Intrinsic:
    """The sum of two tagged scores, tagged with its slot: a's tag · n + b's tag."""

    def write(builder: ir.IRBuilder, a: ir.Value, b: ir.Value, n: ir.Value) -> ir.Value:
        row, column, n = (builder.and_(builder.trunc(part, INTS), INTS(TAG)) for part in (a, b, n))
        slot = builder.zext(builder.add(builder.mul(row, n), column), LONGS)
        return _tagged(builder, builder.fadd(_score(builder, a), _score(builder, b)), slot)

    return from_values(a(a, b, n), write)
