"""A row of float32 sums that stays in vector registers while a Numba kernel adds to it.

Arrays and offsets are as in `simd`. Integers stand for bfloat16 values, and need AVX-512 BF16.
"""

from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model
from torch import Tensor

from spillover.models.kernels.simd import HALVES, RUN, address, call, intrinsic

_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_FLOATS, _PAIRS = ir.VectorType(ir.FloatType(), RUN), ir.VectorType(_INT32, RUN)
# One instruction interleaves the even fours of two vectors, and another the odd fours.
_FOUR = 4


def for_interleaving(rows: Tensor) -> Tensor:
    """bfloat16 rows in the order from which `add_two_rows` gets its sums in plain order."""
    return torch.unflatten(rows, -1, (-1, 2, RUN // _FOUR, _FOUR)).transpose(-3, -2)


class _Sums(types.Type):
    def __init__(self, runs: int) -> None:
        self.runs = runs
        super().__init__(f"Sums{runs}")


@register_model(_Sums)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Sums) -> None:
        super().__init__(manager, kind, ir.ArrayType(_FLOATS, kind.runs))  # type: ignore[no-untyped-call]


@intrinsic
def load_sums(_typing: Any, values: Any, at: Any, runs: Any) -> Any:
    """`len(runs)` runs of float32. A tuple's length is part of its type, so it is a constant."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        start = address(context, builder, values, *arguments[:2])
        return cgutils.pack_array(builder, _load(builder, start, _FLOATS, len(runs)))

    return _Sums(len(runs))(values, types.intp, runs), emit


@intrinsic
def store_sums(_typing: Any, values: Any, at: Any, sums: Any) -> Any:
    """Rounds them to the array's type."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        start = address(context, builder, values, *arguments[:2])
        vectors = cgutils.unpack_tuple(builder, arguments[2])
        if values.dtype != types.float32:
            rounding = "llvm.x86.avx512bf16.cvtne2ps2bf16.512"
            pairs = zip(vectors[1::2], vectors[::2], strict=True)
            vectors = [call(builder, rounding, HALVES, *pair) for pair in pairs]
        for number, vector in enumerate(vectors):
            builder.store(vector, _place(builder, start, vector.type, number), align=2)

    return types.none(values, types.intp, sums), emit


@intrinsic
def add_row(_typing: Any, sums: Any, rows: Any, at: Any, factor: Any) -> Any:
    """The sums plus `factor` times the row of float32 at `at`."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        row = _load(builder, address(context, builder, rows, *arguments[1:3]), _FLOATS, sums.runs)
        factors, fused = _spread(builder, arguments[3]), ["contract"]
        runs = [
            builder.fadd(total, builder.fmul(factors, weights, flags=fused), flags=fused)
            for total, weights in zip(cgutils.unpack_tuple(builder, arguments[0]), row, strict=True)
        ]
        return cgutils.pack_array(builder, runs)

    return sums(sums, rows, types.intp, types.float32), emit


@intrinsic
def add_two_rows(_typing: Any, sums: Any, rows: Any, first: Any, second: Any, factors: Any) -> Any:
    """The sums plus two rows of bfloat16, each times its half of the 32 bits in `factors`.

    The instruction multiplies neighbouring pairs, so the rows are interleaved on the way.
    """

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        starts = (address(context, builder, rows, arguments[1], at) for at in arguments[2:4])
        upper, lower = (_load(builder, start, HALVES, sums.runs // 2) for start in starts)
        runs, pair = cgutils.unpack_tuple(builder, arguments[0]), _spread(builder, arguments[4])
        for run, total in enumerate(runs):
            both = builder.shuffle_vector(upper[run // 2], lower[run // 2], _interleaving(run % 2))
            terms = total, pair, builder.bitcast(both, _PAIRS)
            runs[run] = call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _FLOATS, *terms)
        return cgutils.pack_array(builder, runs)

    return sums(sums, rows, types.intp, types.intp, types.int32), emit


def _interleaving(parity: int) -> Any:
    count = HALVES.count
    places = [place for place in range(count) if place // _FOUR % 2 == parity]
    return ir.VectorType(_INT32, count)([place + row for place in places for row in (0, count)])


def _spread(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, RUN)(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, RUN)(None))


def _place(builder: Any, start: Any, kind: Any, number: int) -> Any:
    return builder.gep(builder.bitcast(start, kind.as_pointer()), [_INT64(number)])


def _load(builder: Any, start: Any, kind: Any, count: int) -> list[Any]:
    return [builder.load(_place(builder, start, kind, number), align=2) for number in range(count)]
