"""The terminal: results on standard output, progress and warnings on standard error."""

import re
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

from pydantic_core import to_json
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from nncore.errors import printable
from nncore.kernels import on_compile
from nncore.run import Run

#: A longer cell overflows its column, so that it does not widen every other row.
MAX_COLUMN_WIDTH = 40

_errors = Console(stderr=True, soft_wrap=True)


def hide_library_warnings() -> None:
    """Users cannot act on the warnings of NumPy and other libraries. PYTHONWARNINGS shows them."""
    if not sys.warnoptions:
        warnings.simplefilter("ignore")


def escaped(value: object) -> str:
    """The value as text with its control characters escaped, so that a terminal does not obey them."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], printable(str(value)))


def say(*lines: str) -> None:
    print("\n".join(map(escaped, lines)), flush=True)


def note(label: str, message: object, colour: str = "yellow") -> None:
    _errors.print(Text.assemble((f"{label}: ", f"bold {colour}"), escaped(message)))


def say_json(result: Any) -> None:
    sys.stdout.buffer.write(to_json(_encodable(result), inf_nan_mode="null") + b"\n")


def _encodable(value: Any) -> Any:
    """A path that is not UTF-8 cannot go into JSON as it is."""
    if isinstance(value, dict):
        return {key: _encodable(each) for key, each in value.items()}
    if isinstance(value, list):
        return [*map(_encodable, value)]
    return printable(value) if isinstance(value, str) else value


def say_table(header: Sequence[str], rows: Iterable[Sequence[object]], end: str = "") -> None:
    """Aligned columns that are never cut short, so that they can be searched and piped."""
    cells = [[escaped(cell).replace("\n", "\\n") for cell in row] for row in (header, *rows)]
    widths = [min(MAX_COLUMN_WIDTH, max(map(len, column))) for column in zip(*cells, strict=True)]
    if len(cells) > 1:
        say("\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells) + end)


class TerminalRun(Run):
    """A run that someone watches: one bar, for the current task."""

    def __init__(self) -> None:
        words = [TextColumn(f"{{task.fields[{name}]}}", markup=False) for name in ("name", "detail")]
        columns = (words[0], BarColumn(), TimeElapsedColumn(), words[1])
        self._bar = Progress(*columns, console=_errors, transient=True, disable=not _errors.is_terminal)
        self._task = self._bar.add_task("", total=None, name="", detail="")
        self._step = ""
        self._compiler: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        on_compile.append(self._compiling)
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        on_compile.remove(self._compiling)
        if self._compiler:
            self._compiler.terminate()
            self._compiler.wait()
        if not self._bar.disable:
            self._bar.stop()

    def _compiling(self) -> None:
        if self._compiler:
            return
        if _errors.is_terminal:
            note("note", "Compiling some loops for this machine. Later runs will be seconds quicker.", "blue")
        # -P keeps the working folder off the path, where it could hold a module of the same name.
        command = [sys.executable, "-P", "-m", "nncore.kernels.ahead"]
        self._compiler = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def perform[T](self, name: str, step: Callable[..., T], arguments: Sequence[Any]) -> T:
        if name != self._step:  # A run of optimizer steps goes on where the last one ended.
            self._step = name
            self.progress(name, 0, 0)
        return step(*arguments)

    def progress(self, name: str, done: float, total: float, detail: str = "") -> None:
        # A bar that reaches its total stops its clock, and this one serves the next task too.
        share = min(done / total, 0.999) if total else 0
        self._bar.update(self._task, completed=share, total=1, name=name, detail=escaped(detail))

    def warn(self, message: str) -> None:
        note("warning", message)
