"""LANES neighbouring numbers as one value, which a compiled loop keeps in SIMD registers.

Left to itself, the compiler loads and stores a running sum for every term, at several times the cost.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic as _intrinsic
from numba.extending import models, register_model

LANES = 16
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = _intrinsic


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LANES))


def _address(context: Any, builder: Any, kind: Any, array: Any, at: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), context.get_value_type(Lanes(kind.dtype)).as_pointer())


@intrinsic
def zeros(_: Any, array: Any) -> Any:
    """Of the array's type."""
    return Lanes(array.dtype)(array), lambda context, _, signature, __: context.get_constant_null(
        signature.return_type
    )


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """array.flat[at : at + LANES], of a C-ordered array."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values), align=4)

    return (Lanes(array.dtype)(array, types.intp), build) if array.layout == "C" else None


@intrinsic
def store(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    """array.flat[at : at + LANES] = lanes."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(values[2], _address(context, builder, array, *values[:2]), align=4)

    return (types.void(array, types.intp, Lanes(array.dtype)), build) if array.layout == "C" else None


@intrinsic
def multiply_add(_: Any, factor: Any, lanes: Any, addend: Any) -> Any:
    """factor · lanes + addend."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number, vector, rest = values
        first = builder.insert_element(vector, number, ir.IntType(32)(0))
        spread = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))
        return builder.fadd(builder.fmul(spread, vector, flags=["contract"]), rest, flags=["contract"])

    return addend(addend.dtype, addend, addend), build
