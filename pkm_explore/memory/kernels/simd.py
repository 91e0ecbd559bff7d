"""Vectors of 16 numbers for numba, which cannot be relied on to vectorise a loop by itself.

They are LLVM's portable vectors: 16 float32 are one register with AVX-512, two with AVX2, four with NEON. An array is
addressed by its flat index, and nothing here checks bounds.

An `intrinsic` is called with numba's types. It returns its signature, and a function that writes its LLVM code.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.types import Type
from numba.extending import models, register_model

LANES = 16
INT32 = ir.IntType(32)
FLOATS, DOUBLES, INTS, LONGS = (
    ir.VectorType(part, LANES) for part in (ir.FloatType(), ir.DoubleType(), INT32, ir.IntType(64))
)

Intrinsic = tuple[Any, Callable[..., Any]]

# Untyped, because numba's stubs lack these options and count an intrinsic's first argument, which callers leave out.
intrinsic: Any = numba.extending.intrinsic
_njit: Any = numba.njit
_inner = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "error_model": "numpy"}  # wrappers are slow to compile
helper = _njit(forceinline=True, _nrt=False, **_inner)


def kernel(function: Callable[..., None]) -> Any:
    """Compile on first use, and keep the code beside the source or else in the user's cache folder.

    numba notices edits to a kernel's own file only: after changing this one, delete `__pycache__`.
    """
    try:
        return _njit(function, nogil=True, error_model="numpy", cache=True)
    except RuntimeError:  # neither folder can be written
        return _njit(function, nogil=True, error_model="numpy")


class Vector(Type):
    def __init__(self, dtype: Type) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def from_values(signature: Any, write: Callable[..., Any]) -> Intrinsic:
    """An intrinsic whose code is `write(builder, *arguments)`."""
    return signature, lambda _, builder, __, args: write(builder, *args)


def _at_address(signature: Any, write: Callable[..., Any]) -> Intrinsic:
    """An intrinsic of (array, index, *rest) whose code is `write(builder, address, *rest)`."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, args: list[ir.Value]) -> Any:
        array, index, *rest = args
        data = context.make_array(signature.args[0])(context, builder, array).data
        return write(builder, builder.gep(data, [index]), *rest)

    return signature, generate


def _call(builder: ir.IRBuilder, name: str, result: ir.Type, *args: ir.Value, **flags: Any) -> ir.Value:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args, **flags)


@intrinsic
def get(_: Any, array: types.Array, index: Type) -> Intrinsic:
    return _at_address(array.dtype(array, types.intp), ir.IRBuilder.load)


@intrinsic
def put(_: Any, array: types.Array, index: Type, number: Type) -> Intrinsic:
    def write(builder: ir.IRBuilder, address: ir.Value, number: ir.Value) -> None:
        builder.store(number, address)

    return _at_address(types.void(array, types.intp, array.dtype), write)


@intrinsic
def load(_: Any, array: types.Array, index: Type) -> Intrinsic:
    def write(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
        vector = FLOATS if array.dtype == types.float32 else LONGS
        return builder.load(builder.bitcast(address, vector.as_pointer()), align=4)

    return _at_address(Vector(array.dtype)(array, types.intp), write)


@intrinsic
def store(_: Any, array: types.Array, index: Type, vector: Vector) -> Intrinsic:
    def write(builder: ir.IRBuilder, address: ir.Value, vector: ir.Value) -> None:
        builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=4)

    return _at_address(types.void(array, types.intp, Vector(array.dtype)), write)


@intrinsic
def prefetch(_: Any, array: types.Array, index: Type) -> Intrinsic:
    """Start fetching a cache line. It cannot fault, whatever the index."""

    def write(builder: ir.IRBuilder, address: ir.Value) -> None:
        address = builder.bitcast(address, cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(3), INT32(1))

    return _at_address(types.void(array, types.intp), write)


@intrinsic
def splat(_: Any, number: Type) -> Intrinsic:
    """`number` in every lane, as float32 or int64."""

    def write(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
        empty = ir.VectorType(number.type, LANES)(ir.Undefined)
        return builder.shuffle_vector(builder.insert_element(empty, number, INT32(0)), empty, INTS(0))

    dtype = types.float32 if isinstance(number, types.Float) else types.int64
    return from_values(Vector(dtype)(dtype), write)


@intrinsic
def total(_: Any, vector: Vector) -> Intrinsic:
    def write(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        zero = ir.FloatType()(0)
        return _call(builder, f"llvm.vector.reduce.fadd.v{LANES}f32", zero.type, zero, vector, fastmath=("reassoc",))

    return from_values(types.float32(vector), write)


@intrinsic
def multiply_add(_: Any, x: Vector, y: Vector, z: Vector) -> Intrinsic:
    """x · y + z"""
    return from_values(x(x, y, z), lambda builder, *args: _call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, *args))


@intrinsic
def hidden(_: Any, number: Type) -> Intrinsic:
    """`number`, where LLVM cannot see it, and so cannot make the code round it slower by optimising it."""

    def write(builder: ir.IRBuilder, number: ir.Value) -> ir.Value:
        return builder.asm(ir.FunctionType(number.type, [number.type]), "", "=r,0", [number], False)

    return from_values(types.intp(types.intp), write)


@_njit(**_inner)
def vectors(count: int, dtype: type) -> np.ndarray:
    """Room for `count` vectors, starting at a cache line."""
    room: np.ndarray = np.empty((count + 1) * LANES, dtype)
    return room[-np.int64(room.ctypes.data) % 64 // room.itemsize :]


# The loops below are short, and their counters are hidden so that LLVM does not unroll them.


@helper
def clear(x: np.ndarray, at: int, size: int) -> None:
    i = 0
    while i + LANES <= size:
        store(x, at + i, splat(0.0))
        i = hidden(i + LANES)
    while i < size:
        put(x, at + i, 0)
        i = hidden(i + 1)


@helper
def dot(x: np.ndarray, x_at: int, y: np.ndarray, y_at: int, size: int, y_next: int | None = None) -> float:
    """x · y, while the row of y that starts at `y_next` is fetched."""
    i, sums = 0, splat(0.0)
    while i + LANES <= size:
        if y_next is not None:
            prefetch(y, y_next + i)
        sums = multiply_add(load(x, x_at + i), load(y, y_at + i), sums)
        i = hidden(i + LANES)
    result = total(sums)
    while i < size:
        result += get(x, x_at + i) * get(y, y_at + i)
        i = hidden(i + 1)
    return result


@helper
def add_scaled(
    x: np.ndarray, x_at: int, scale: float, y: np.ndarray, y_at: int, size: int,
    x_next: int | None = None, y_next: int | None = None,
) -> None:  # fmt: skip
    """x += scale · y, while the rows that start at `x_next` and `y_next` are fetched."""
    i = 0
    while i + LANES <= size:
        if x_next is not None:
            prefetch(x, x_next + i)
        if y_next is not None:
            prefetch(y, y_next + i)
        store(x, x_at + i, multiply_add(splat(scale), load(y, y_at + i), load(x, x_at + i)))
        i = hidden(i + LANES)
    while i < size:
        put(x, x_at + i, get(x, x_at + i) + scale * get(y, y_at + i))
        i = hidden(i + 1)
