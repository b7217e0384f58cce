"""Every compiled loop, each behind a function that checks the shapes of its arguments."""

from collections.abc import Callable

#: Each is called when a loop is not in Numba's cache, just before it is compiled.
on_compile: list[Callable[[], None]] = []
