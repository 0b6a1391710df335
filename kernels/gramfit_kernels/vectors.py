"""Explicit vectors of float64 for Numba. LLVM lowers them to whatever registers the host has.

Vectors add, subtract and multiply with the usual operators. `load` and `store` address a row of a
2-D array, and are checked whenever Numba's bounds checks are on.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

Vector = Any
"""LANES values, or four (a quad). Most steps written for vectors take plain floats too."""


def _has_avx512() -> bool:
    if config.CPU_FEATURES is not None:
        return "+avx512f" in config.CPU_FEATURES
    try:
        return bool(config.ENABLE_AVX and binding.get_host_cpu_features().get("avx512f"))
    except RuntimeError:  # LLVM cannot list the features of every processor.
        return False


LANES = 8 if _has_avx512() else 4
_INDEX = ir.IntType(32)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Vector{lanes}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(ir.DoubleType(), kind.lanes))


_WIDE, _QUAD = _VectorType(LANES), _VectorType(4)


def _define_operator(function: Callable[..., Any], instruction: str) -> None:
    def result(a: Any, b: Any) -> Any:
        return a if isinstance(a, _VectorType) and a == b else None

    type_callable(function)(lambda context: result)
    lower_builtin(function, _VectorType, _VectorType)(
        lambda context, builder, signature, args: getattr(builder, instruction)(*args)
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


def _instruction(define: Callable[..., Any]) -> Any:
    return intrinsic(define)


def _shuffle(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_INDEX, len(lanes))(lanes))


def _address(context: Any, builder: Any, signature: Any, args: Any, kind: _VectorType) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    height, width = cgutils.unpack_tuple(builder, array.shape)
    row, column = args[1:3]
    if context.enable_boundscheck:
        last = builder.add(column, column.type(kind.lanes - 1))
        for index, size in ((row, height), (column, width), (last, width)):
            cgutils.do_boundscheck(context, builder, index, size)
    address = builder.gep(array.data, [builder.add(builder.mul(row, width), column)])
    return builder.bitcast(address, context.get_value_type(kind).as_pointer())


def _loader(kind: _VectorType) -> Any:
    def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address = _address(context, builder, signature, args, kind)
            return builder.load(address, align=1)

        return kind(array, types.intp, types.intp), emit

    return intrinsic(load)


def _splatter(kind: _VectorType) -> Any:
    def splat(typing: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            empty = context.get_value_type(kind)(ir.Undefined)
            first = builder.insert_element(empty, args[0], _INDEX(0))
            return _shuffle(builder, first, first, [0] * kind.lanes)

        return kind(types.float64), emit

    return intrinsic(splat)


load, load_quad = _loader(_WIDE), _loader(_QUAD)
splat, splat_quad = _splatter(_WIDE), _splatter(_QUAD)


@_instruction
def store(typing: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[3], _address(context, builder, signature, args, value), align=8)

    return types.none(array, types.intp, types.intp, value), emit


def _llvm_function(name: str) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = args[0].type
        suffix = f"v{kind.count}f64" if isinstance(kind, ir.VectorType) else "f64"
        shape = ir.FunctionType(kind, [kind] * len(args))
        function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.{suffix}")
        return builder.call(function, args)

    return emit


@_instruction
def fma(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c, rounded once. Without the instruction, LLVM calls the C library's."""
    return a(a, a, a), _llvm_function("fma")


@_instruction
def nearest_integer(typing: Any, a: Any) -> Any:
    return a(a), _llvm_function("rint")


@_instruction
def magnitude(typing: Any, a: Any) -> Any:
    return a(a), _llvm_function("fabs")


@_instruction
def negate(typing: Any, a: Any) -> Any:
    return a(a), lambda context, builder, signature, args: builder.fneg(args[0])


@_instruction
def if_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Lane by lane, `then if a < b else otherwise`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", args[0], args[1]), args[2], args[3])

    return a(a, a, a, a), emit


@_instruction
def lane(typing: Any, vector: Any, index: Any) -> Any:
    return (
        types.float64(vector, types.intp),
        lambda context, builder, signature, args: builder.extract_element(*args),
    )


@_instruction
def least_lane(typing: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        rest = args[0]
        while (half := rest.type.count // 2) > 0:
            a, b = (_shuffle(builder, rest, rest, list(range(i, i + half))) for i in (0, half))
            rest = builder.select(builder.fcmp_ordered("<", a, b), a, b)
        return builder.extract_element(rest, _INDEX(0))

    return types.float64(vector), emit


def _reduce_to_quad(builder: Any, vector: Any) -> Any:
    if vector.type.count == 4:
        return vector
    halves = (_shuffle(builder, vector, vector, list(range(i, i + 4))) for i in (0, 4))
    return builder.fadd(*halves)


def _interleave(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return _shuffle(builder, a, b, [0, 4, 2, 6]), _shuffle(builder, a, b, [1, 5, 3, 7])


def _pair_halves(builder: Any, a: Any, b: Any) -> tuple[Any, Any]:
    return _shuffle(builder, a, b, [0, 1, 4, 5]), _shuffle(builder, a, b, [2, 3, 6, 7])


@_instruction
def totals(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The quad of the four vectors' sums over their lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        p, q, r, s = (_reduce_to_quad(builder, vector) for vector in args)
        pq, rs = (builder.fadd(*_interleave(builder, *pair)) for pair in ((p, q), (r, s)))
        return builder.fadd(*_pair_halves(builder, pq, rs))

    return _QUAD(a, a, a, a), emit


@_instruction
def transpose(typing: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """Four quads, taken as the rows of a matrix, to its columns."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        even_ab, odd_ab = _interleave(builder, *args[:2])
        even_cd, odd_cd = _interleave(builder, *args[2:])
        first, third = _pair_halves(builder, even_ab, even_cd)
        second, fourth = _pair_halves(builder, odd_ab, odd_cd)
        return context.make_tuple(builder, signature.return_type, (first, second, third, fourth))

    return types.UniTuple(_QUAD, 4)(a, a, a, a), emit


@_instruction
def load_transposed(typing: Any, array: Any, rows: Any, column: Any) -> Any:
    """`transpose` of the quads in four rows. Loading by halves spares the slowest shuffles."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        half = ir.VectorType(ir.DoubleType(), 2).as_pointer()
        quads: list[Any] = []
        a, b, c, d = (
            builder.bitcast(
                _address(context, builder, signature, (args[0], row, args[2]), _QUAD), half
            )
            for row in cgutils.unpack_tuple(builder, args[1])
        )
        for at in (0, 1):
            p, q, r, s = (builder.load(builder.gep(x, [_INDEX(at)]), align=1) for x in (a, b, c, d))
            joined = (_shuffle(builder, *pair, [0, 1, 2, 3]) for pair in ((p, r), (q, s)))
            quads += _interleave(builder, *joined)
        return context.make_tuple(builder, signature.return_type, quads)

    return types.UniTuple(_QUAD, 4)(array, types.UniTuple(types.intp, 4), types.intp), emit


@_instruction
def array_at(typing: Any, address: Any, shape: Any, dtype: Any) -> Any:
    """The C-contiguous array at an integer address. `numba.carray` needs reference counts."""
    is_tuple = isinstance(shape, types.BaseTuple)
    kind = types.Array(dtype.dtype, len(shape) if is_tuple else 1, "C")

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, element = (
            context.make_array(kind)(context, builder),
            context.get_data_type(kind.dtype),
        )
        sizes = cgutils.unpack_tuple(builder, args[1]) if is_tuple else [args[1]]
        strides = [args[0].type(context.get_abi_sizeof(element))]
        for size in sizes[:0:-1]:
            strides.insert(0, builder.mul(strides[0], size))
        data = builder.inttoptr(args[0], element.as_pointer())
        context.populate_array(
            array, data=data, shape=sizes, strides=strides, itemsize=strides[-1], meminfo=None
        )
        return array._getvalue()

    return kind(
        types.intp, types.UniTuple(types.intp, kind.ndim) if is_tuple else types.intp, dtype
    ), emit


@_instruction
def prefetch(typing: Any, address: Any) -> Any:
    """Ask for the cache line at an integer address. Any address is safe."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        target = builder.inttoptr(args[0], cgutils.voidptr_t)
        builder.call(function, [target, _INDEX(0), _INDEX(2), _INDEX(1)])

    return types.none(types.intp), emit


@_instruction
def in_order(typing: Any) -> Any:
    """Keep a loop's rounds apart. LLVM would interleave them, and run out of registers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)

    return types.none(), emit


@_instruction
def read_only(typing: Any, array: Any) -> Any:
    """The array as kernels' inputs are typed, so that a step need not be compiled for both."""
    return array.copy(readonly=True)(array), lambda context, builder, signature, args: args[0]


@_instruction
def binade(typing: Any, value: Any) -> Any:
    """The largest power of two that does not exceed |value|; 0 for 0 and for subnormals."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = ir.IntType(64)
        exponent = builder.and_(builder.bitcast(args[0], word), word(0x7FF << 52))
        return builder.bitcast(exponent, ir.DoubleType())

    return types.float64(types.float64), emit
