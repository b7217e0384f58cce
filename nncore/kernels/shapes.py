"""A compiled loop checks no bounds, so the function in front of it checks the shapes."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]


def require(fitting: bool, *arrays: Array) -> None:
    """Raise unless the arrays fit each other, as the caller has worked out."""
    if not fitting:
        raise ValueError(
            f"Arrays of the shapes {', '.join(str(a.shape) for a in arrays)} do not fit together."
        )
