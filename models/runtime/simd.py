"""Vector arithmetic on contiguous rows, written as explicit SIMD.

LLVM's own vectoriser aims at long loops: a row of 15 regions falls wholly in the scalar remainder,
and each such loop is slow to compile. Here a row is taken 8, 4, 2 and 1 at a time, on any CPU.
The first argument sets the length; the others may be longer. Arrays must be of float64.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_FAST_MATH_FLAGS = ("reassoc", "contract", "nsz", "arcp")


def _build_primitive(expression: Callable[..., Any], reduces: bool) -> Any:
    """Return an intrinsic that sums `expression` over the entries, or stores it in argument 0."""

    def generate_call(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        pairs = zip(signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True)
        operands = [
            context.make_array(kind)(context, builder, value)
            if isinstance(kind, types.Array)
            else context.cast(builder, value, kind, types.float64)
            for kind, value in pairs
        ]
        size, index = operands[0].nitems, operands[0].nitems.type
        values = [x if isinstance(x, ir.Value) else x.data for x in operands]
        kinds = "".join("v" if x.type.is_pointer else "s" for x in values)
        function = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(ir.DoubleType(), [index, *(x.type for x in values)]),
            f"groupfa_{expression.__name__}_{kinds}",
        )
        if function.is_declaration:
            _emit_body(function, expression, reduces)
        # An `inline_step` inlines the arithmetic too. Elsewhere, a call is quicker to compile.
        inline = {"alwaysinline"} & builder.function.attributes
        return builder.call(function, [size, *values], attrs=tuple(inline))

    @intrinsic
    def infer_signature(_: Any, *arguments: Any) -> Any:
        rows = [kind for kind in arguments if isinstance(kind, types.Array)]
        if all((kind.dtype, kind.ndim, kind.layout) == (types.float64, 1, "C") for kind in rows):
            return types.float64(types.StarArgTuple(arguments)), generate_call
        return None

    return infer_signature


def _emit_body(function: Any, expression: Callable[..., Any], reduces: bool) -> None:
    function.linkage = "linkonce_odr"
    for attribute in ("optsize", "nounwind", "noinline"):
        function.attributes.add(attribute)
    builder = ir.IRBuilder(function.append_basic_block())
    size, *operands = function.args
    double, index = ir.DoubleType(), size.type

    def emit_expression(start: Any, width: int) -> Any:
        kind = ir.VectorType(double, width)
        lanes, pointers = [], []
        for operand in operands:
            if operand.type.is_pointer:
                pointers.append(builder.bitcast(builder.gep(operand, [start]), kind.as_pointer()))
                lanes.append(builder.load(pointers[-1], align=8, typ=kind))
            else:
                single = builder.insert_element(kind(None), operand, index(0))
                broadcast_mask = ir.VectorType(ir.IntType(32), width)(None)
                lanes.append(builder.shuffle_vector(single, single, broadcast_mask))
        value = expression(*(_Lane(builder, lane) for lane in lanes)).value
        if not reduces:
            builder.store(value, pointers[0], align=8)
        return value

    def emit_chunk(start: Any, width: int, total: Any) -> None:
        value = emit_expression(start, width)
        if reduces:
            builder.store(builder.fadd(builder.load(total), value, flags=_FAST_MATH_FLAGS), total)

    total = cgutils.alloca_once_value(builder, ir.VectorType(double, 8)(None))
    with cgutils.for_range_slice(
        builder, index(0), builder.and_(size, index(-8)), index(8)
    ) as loop:
        emit_chunk(loop[0], 8, total)
    for width in (4, 2, 1):
        accumulated, half = builder.load(total), ir.VectorType(ir.IntType(32), width)
        low, high = (
            builder.shuffle_vector(
                accumulated, accumulated, half(list(range(first, first + width)))
            )
            for first in (0, width)
        )
        total = cgutils.alloca_once_value(builder, builder.fadd(low, high, flags=_FAST_MATH_FLAGS))
        with builder.if_then(builder.icmp_signed("!=", builder.and_(size, index(width)), index(0))):
            emit_chunk(builder.and_(size, index(-2 * width)), width, total)
    builder.ret(builder.extract_element(builder.load(total), index(0)))


class _Lane:
    """An LLVM vector with Python's operators."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def _apply(self, operation: str, other: _Lane) -> _Lane:
        return _Lane(
            self.builder,
            getattr(self.builder, operation)(self.value, other.value, flags=_FAST_MATH_FLAGS),
        )

    def __add__(self, other: _Lane) -> _Lane:
        return self._apply("fadd", other)

    def __mul__(self, other: _Lane) -> _Lane:
        return self._apply("fmul", other)

    def __truediv__(self, other: _Lane) -> _Lane:
        return self._apply("fdiv", other)

    def sqrt(self) -> _Lane:
        kind = self.value.type
        root = cgutils.get_or_insert_function(
            self.builder.module, ir.FunctionType(kind, [kind]), f"llvm.sqrt.v{kind.count}f64"
        )
        return _Lane(self.builder, self.builder.call(root, [self.value]))


def _make_reduction(expression: Callable[..., _Lane]) -> Any:
    return _build_primitive(expression, reduces=True)


def _make_assignment(expression: Callable[..., _Lane]) -> Any:
    return _build_primitive(expression, reduces=False)


@_make_reduction
def sum_products(a: _Lane, b: _Lane) -> _Lane:
    return a * b


@_make_reduction
def sum_weighted_products(a: _Lane, b: _Lane, weight: _Lane) -> _Lane:
    return a * b * weight


@_make_assignment
def fill_vector(target: _Lane, value: _Lane) -> _Lane:
    return value


@_make_assignment
def set_scaled(target: _Lane, factor: _Lane, source: _Lane) -> _Lane:
    return factor * source


@_make_assignment
def add_scaled(target: _Lane, factor: _Lane, source: _Lane) -> _Lane:
    return target + factor * source


@_make_assignment
def add_four_scaled(
    target: _Lane, p: _Lane, a: _Lane, q: _Lane, b: _Lane, r: _Lane, c: _Lane, s: _Lane, d: _Lane
) -> _Lane:
    return target + (p * a + q * b + r * c + s * d)


@_make_assignment
def add_product(target: _Lane, factor: _Lane, a: _Lane, b: _Lane) -> _Lane:
    return target + factor * a * b


@_make_assignment
def set_combination(target: _Lane, first: _Lane, a: _Lane, second: _Lane, b: _Lane) -> _Lane:
    return first * a + second * b


@_make_assignment
def set_quotient(target: _Lane, numerator: _Lane, denominator: _Lane) -> _Lane:
    return numerator / denominator


@_make_assignment
def set_root_quotient(target: _Lane, numerator: _Lane, denominator: _Lane) -> _Lane:
    return numerator / denominator.sqrt()
