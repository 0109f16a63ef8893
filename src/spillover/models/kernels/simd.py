"""Vector instructions for Numba kernels, where its own vectoriser cannot find them.

Each takes a C-contiguous array and an offset into its values, which is not checked. The array is
of float32, unless it is said to hold the bits of float32 or bfloat16 values as signed integers.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.registry import cpu_target

RUN = 16
"""The floats in a cache line, which are handled as one vector."""
HALVES = ir.VectorType(ir.IntType(16), 2 * RUN)
"""A cache line of bfloat16 values."""

# Callers leave out the first argument, which the annotations of Numba do not know.
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_SIGN_AND_EXPONENT = 9


def compiles_with(*features: str) -> bool:
    """Whether the processor has these instructions, and Numba has not been told to leave them."""
    _system, _processor, known = cpu_target.target_context.codegen().magic_tuple()
    return all(f"+{feature}" in known.split(",") for feature in features)


def call(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    kind = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)


def address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


def _run(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    vector = ir.VectorType(context.get_data_type(kind.dtype), RUN)
    return builder.bitcast(address(context, builder, kind, array, offset), vector.as_pointer())


@intrinsic
def nonzero_bits(_typing: Any, values: Any, at: Any) -> Any:
    """A bit for each value of one run, set unless that value is zero."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        run = builder.load(_run(context, builder, values, *arguments), align=4)
        flags = builder.fcmp_unordered("!=", run, run.type(None))
        return builder.zext(builder.bitcast(flags, ir.IntType(RUN)), _INT64)

    return types.uint64(values, types.intp), emit


@intrinsic
def lowest_bit(_typing: Any, _marks: Any) -> Any:
    """Its place, in marks that are not all zero."""

    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.intp(types.uint64), emit


@intrinsic
def list_nonzero(
    _typing: Any, kept: Any, kept_tags: Any, to: Any, bits: Any, at: Any, tags: Any, tags_at: Any
) -> Any:
    """Of a line of bfloat16 bits, copies and counts those that are not zero, and their tags.

    It needs AVX-512 VBMI2, and writes a whole line to each place.
    """

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def line(array: int, offset: int) -> Any:
            start = address(
                context, builder, signature.args[array], arguments[array], arguments[offset]
            )
            return builder.bitcast(start, HALVES.as_pointer())

        sources = [builder.load(line(array, array + 1), align=2) for array in (3, 5)]
        # Doubling drops the sign, which a zero may have.
        marks = builder.icmp_signed("!=", builder.add(sources[0], sources[0]), HALVES(None))
        for array, source in enumerate(sources):
            name = "llvm.x86.avx512.mask.compress.v32i16"
            builder.store(
                call(builder, name, HALVES, source, source, marks), line(array, 2), align=2
            )
        return builder.zext(builder.ctpop(builder.bitcast(marks, _INT32)), _INT64)

    index = types.intp
    return index(kept, kept_tags, index, bits, index, tags, index), emit


@intrinsic
def rectified_marks(_typing: Any, bits: Any, at: Any) -> Any:
    """A mark for each value in one run of bits that a ReLU lets through: above 0, or a NaN."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        run = builder.load(_run(context, builder, bits, *arguments), align=2)
        # As integers, the negative numbers run up to −∞, and the negative NaNs lie above it.
        minus_infinity = -1 << bits.dtype.bitwidth - _SIGN_AND_EXPONENT
        above = builder.icmp_signed(">", run, run.type([minus_infinity] * RUN))
        passes = builder.and_(above, builder.icmp_signed("!=", run, run.type(None)))
        return builder.bitcast(passes, ir.IntType(RUN))

    return types.uint16(bits, types.intp), emit


@intrinsic
def copy_marked(_typing: Any, result: Any, bits: Any, at: Any, marks: Any) -> Any:
    """Copies one run of bits, with zeros where there is no mark."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        to, source = (_run(context, builder, bits, a, arguments[2]) for a in arguments[:2])
        run = builder.load(source, align=2)
        marked = builder.bitcast(arguments[3], ir.VectorType(ir.IntType(1), RUN))
        # A select could become a masked store, which is very slow on AMD's processors.
        builder.store(builder.and_(run, builder.sext(marked, run.type)), to, align=2)

    return types.none(bits, bits, types.intp, types.uint16), emit


@intrinsic
def prefetch(_typing: Any, values: Any, at: Any) -> Any:
    """Starts to fetch one run into the cache. An offset past the end is harmless."""

    def emit(context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        place = builder.bitcast(address(context, builder, values, *arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [place.type, _INT32, _INT32, _INT32])
        function = builder.module.declare_intrinsic("llvm.prefetch", [place.type], kind)
        read, second_level, data = _INT32(0), _INT32(2), _INT32(1)
        builder.call(function, [place, read, second_level, data])

    return types.none(values, types.intp), emit
