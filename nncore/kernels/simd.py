"""Neighbouring numbers as one value, which a compiled loop keeps in SIMD registers.

Left to itself, the compiler loads and stores a running sum for every term, and waits for each step of a
formula before it starts the next. Lanes add, subtract, multiply and divide, with each other and with numbers.
This is Numba's low-level extension API. `load` and `store` check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, overload, register_model

intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = _intrinsic(prefer_literal=True)


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Lanes) -> None:
        number = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(number, kind.count))


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any, lanes: Lanes) -> Any:
    data = cgutils.create_struct_proxy(kind)(context, builder, value=array).data
    return builder.bitcast(builder.gep(data, [at]), context.get_value_type(lanes).as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any, count: Any) -> Any:
    """array.flat[at : at + count], of a C-ordered array. The count is a constant."""
    if array.layout != "C" or not isinstance(count, types.IntegerLiteral):
        return None
    lanes = Lanes(array.dtype, count.literal_value)

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values[0], values[1], lanes), align=1)

    return lanes(array, types.intp, count), build


@intrinsic
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """array.flat[at : at + count] = lanes."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, values[0], values[1], lanes), align=1)

    return (types.void(array, types.intp, lanes), build) if array.layout == "C" else None


def _in_each(builder: Any, value: Any, count: int) -> Any:
    """For an intrinsic: one value in each of so many lanes."""
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))


def _lane_by_lane(instructions: Callable[..., Any]) -> Callable[..., Any]:
    """A function of two numbers or lanes. A number beside lanes stands in each of them."""

    def function(_: Any, a: Any, b: Any) -> Any:
        result = b if isinstance(b, Lanes) else a

        def spread(context: Any, builder: Any, kind: Any, value: Any) -> Any:
            if isinstance(kind, Lanes):
                return value
            value = context.cast(builder, value, kind, getattr(result, "dtype", result))
            return _in_each(builder, value, result.count) if isinstance(result, Lanes) else value

        def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
            return instructions(
                builder, spread(context, builder, a, values[0]), spread(context, builder, b, values[1])
            )

        return result(a, b), build

    return intrinsic(function)


def _arithmetic(symbol: Any, instruction: str) -> None:
    apply = _lane_by_lane(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    @overload(symbol)
    def _(a, b):  # type: ignore[no-untyped-def]
        return (lambda a, b: apply(a, b)) if isinstance(a, Lanes) or isinstance(b, Lanes) else None


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
_arithmetic(operator.truediv, "fdiv")
#: The maximum and the minimum, which pass a NaN on.
at_least = _lane_by_lane(lambda builder, x, low: builder.select(builder.fcmp_ordered(">", low, x), low, x))
at_most = _lane_by_lane(lambda builder, x, high: builder.select(builder.fcmp_ordered("<", high, x), high, x))


@intrinsic
def as_exponent(_: Any, x: Any) -> Any:
    """The float32 whose exponent field holds the last 8 bits of x."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        whole = ir.VectorType(ir.IntType(32), x.count) if isinstance(x, Lanes) else ir.IntType(32)
        return builder.bitcast(builder.shl(builder.bitcast(values[0], whole), whole(23)), values[0].type)

    return x(x), build


@intrinsic
def exact_exp(_: Any, x: Any) -> Any:
    """eˣ in float64, by the C library."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        name, kind = f"llvm.exp.v{x.count}f64" if isinstance(x, Lanes) else "llvm.exp.f64", values[0].type
        return builder.call(
            builder.module.declare_intrinsic(name, fnty=ir.FunctionType(kind, [kind])), values
        )

    return x(x), build
