"""Vectors of 16 numbers for numba, which cannot be relied on to vectorise a loop by itself.

They are LLVM's portable vectors: one register with AVX-512, two with AVX2, four with NEON. An array is addressed by
its flat index, and nothing here checks bounds.
"""

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
INT32 = ir.IntType(32)

kernel = numba.njit(nogil=True, cache=True, error_model="numpy")
helper = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, forceinline=True, _nrt=False)


class Vector(types.Type):
    def __init__(self, dtype):
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager, vector):
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), LANES))


def _address(context, builder, array_type, array, index):
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _constant(bits, number):
    return ir.Constant(ir.VectorType(ir.IntType(bits), LANES), [number] * LANES)


def _call(builder, name, result, *args, **flags):
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args, **flags)


@intrinsic
def load(_, array, index):
    def generate(context, builder, signature, args):
        vector = context.get_value_type(signature.return_type)
        return builder.load(builder.bitcast(_address(context, builder, array, *args), vector.as_pointer()), align=4)

    return Vector(array.dtype)(array, types.intp), generate


@intrinsic
def store(_, array, index, vector):
    def generate(context, builder, signature, args):
        address = _address(context, builder, array, *args[:2])
        builder.store(args[2], builder.bitcast(address, args[2].type.as_pointer()), align=4)

    return types.void(array, types.intp, Vector(array.dtype)), generate


@intrinsic
def prefetch(_, array, index):
    """Start fetching a cache line. It cannot fault, whatever the index."""

    def generate(context, builder, signature, args):
        address = builder.bitcast(_address(context, builder, array, *args), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT32(0), INT32(3), INT32(1))

    return types.void(array, types.intp), generate


@intrinsic
def splat(_, number):
    """`number` in every lane, as float32 or int64."""
    dtype = types.float32 if isinstance(number, types.Float) else types.int64

    def generate(context, builder, signature, args):
        empty = ir.Constant(context.get_value_type(signature.return_type), ir.Undefined)
        return builder.shuffle_vector(builder.insert_element(empty, args[0], INT32(0)), empty, _constant(32, 0))

    return Vector(dtype)(dtype), generate


@intrinsic
def total(_, vector):
    def generate(context, builder, signature, args):
        zero = ir.FloatType()(0)
        return _call(builder, f"llvm.vector.reduce.fadd.v{LANES}f32", zero.type, zero, *args, fastmath=("reassoc",))

    return types.float32(vector), generate


@intrinsic
def multiply_add(_, x, y, z):
    """x · y + z"""

    def generate(context, builder, signature, args):
        return _call(builder, f"llvm.fmuladd.v{LANES}f32", args[0].type, *args)

    return x(x, x, x), generate


@intrinsic
def larger(_, x, y):
    return x(x, x), lambda _, builder, __, args: builder.select(builder.icmp_signed(">", *args), *args)


@intrinsic
def smaller(_, x, y):
    return x(x, x), lambda _, builder, __, args: builder.select(builder.icmp_signed(">", *args), *args[::-1])


# A tagged score is an int64 that sorts as the score does, NaN first, and carries a number in its lower half.
# Sorting tagged scores needs only `larger` and `smaller`, and no two of them tie.


def _flip_negatives(builder, bits):
    """Between a float32's bits and an int32 of the same order, either way."""
    return builder.xor(bits, builder.lshr(builder.ashr(bits, _constant(32, 31)), _constant(32, 1)))


def _tagged(builder, scores, tags):
    ordered = _flip_negatives(builder, builder.bitcast(scores, _constant(32, 0).type))
    ordered = builder.select(builder.fcmp_unordered("uno", scores, scores), _constant(32, 2**31 - 1), ordered)
    return builder.or_(builder.shl(builder.zext(ordered, tags.type), _constant(64, 32)), tags)


def _score(builder, tagged):
    ordered = builder.trunc(builder.lshr(tagged, _constant(64, 32)), _constant(32, 0).type)
    return builder.bitcast(_flip_negatives(builder, ordered), ir.VectorType(ir.FloatType(), LANES))


@intrinsic
def tag(_, scores, tags):
    return tags(scores, tags), lambda _, builder, __, args: _tagged(builder, *args)


@intrinsic
def score_of(_, tagged):
    return Vector(types.float32)(tagged), lambda _, builder, __, args: _score(builder, *args)


@intrinsic
def pair(_, a, b, n):
    """The sum of two tagged scores, tagged with its slot: a's tag · n + b's tag."""

    def generate(context, builder, signature, args):
        a, b, _ = args
        row, column, n = (builder.trunc(part, _constant(32, 0).type) for part in args)
        slot = builder.zext(builder.add(builder.mul(row, n), column), a.type)
        return _tagged(builder, builder.fadd(_score(builder, a), _score(builder, b)), slot)

    return a(a, b, n), generate


@intrinsic
def get(_, array, index):
    def generate(context, builder, signature, args):
        return builder.load(_address(context, builder, array, *args))

    return array.dtype(array, types.intp), generate


@intrinsic
def put(_, array, index, number):
    def generate(context, builder, signature, args):
        builder.store(args[2], _address(context, builder, array, *args[:2]))

    return types.void(array, types.intp, array.dtype), generate


@numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def vectors(count, dtype):
    """Room for `count` vectors, starting at a cache line."""
    room = np.empty((count + 1) * LANES, dtype)
    return room[-np.int64(room.ctypes.data) % 64 // room.itemsize :]


@intrinsic
def _hidden(_, number):
    """`number`, where LLVM cannot see it. It then leaves a short loop alone, which unrolling would only slow down."""

    def generate(context, builder, signature, args):
        return builder.asm(ir.FunctionType(args[0].type, [args[0].type]), "", "=r,0", args, False)

    return types.intp(types.intp), generate


@helper
def clear(x, at, size):
    i = 0
    while i + LANES <= size:
        store(x, at + i, splat(0.0))
        i = _hidden(i + LANES)
    while i < size:
        put(x, at + i, 0)
        i = _hidden(i + 1)


@helper
def dot(x, x_at, y, y_at, size, y_next=None):
    """x · y, while the row of y that starts at `y_next` is fetched."""
    i, sums = 0, splat(0.0)
    while i + LANES <= size:
        if y_next is not None:
            prefetch(y, y_next + i)
        sums = multiply_add(load(x, x_at + i), load(y, y_at + i), sums)
        i = _hidden(i + LANES)
    result = total(sums)
    while i < size:
        result += get(x, x_at + i) * get(y, y_at + i)
        i = _hidden(i + 1)
    return result


@helper
def add_scaled(x, x_at, scale, y, y_at, size, x_next=None, y_next=None):
    """x += scale · y, while the rows that start at `x_next` and `y_next` are fetched."""
    i = 0
    while i + LANES <= size:
        if x_next is not None:
            prefetch(x, x_next + i)
        if y_next is not None:
            prefetch(y, y_next + i)
        store(x, x_at + i, multiply_add(splat(scale), load(y, y_at + i), load(x, x_at + i)))
        i = _hidden(i + LANES)
    while i < size:
        put(x, x_at + i, get(x, x_at + i) + scale * get(y, y_at + i))
        i = _hidden(i + 1)
