"""Where the rows of a text begin and end, found with NumPy and by the same rules as Arrow's parser."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nncore.sources.cells import Mask

Places = NDArray[np.intp]
#: A smaller text is dealt with before a compiled loop could be loaded.
COMPILED_BYTES = 2**21


class Syntax(NamedTuple):
    """How a text is cut. Without a quote, each line is a row."""

    separator: bytes = b""
    quote: bytes = b""
    #: Whether a quote within quotes is written with a backslash, and not twice.
    backslash: bool = False
    #: Whether a space follows each separator.
    padded: bool = False
    #: A line that begins with this is no row.
    comment: bytes = b""


@dataclass(frozen=True)
class Scan:
    """A text that begins at the start of a row. What follows its last line break is not yet a row."""

    data: bytes
    syntax: Syntax

    @cached_property
    def codes(self) -> NDArray[np.uint8]:
        return np.frombuffer(self.data, np.uint8)

    def every(self, character: bytes) -> Places:
        if not character:
            return np.empty(0, np.intp)
        if len(self.data) < COMPILED_BYTES:
            return np.flatnonzero(self.codes == character[0])
        from nncore.sources.scanning import places_of

        return places_of(self.codes, character[0])

    def holds(self, places: Places, characters: bytes) -> Mask:
        """Whether each place holds one of the characters. Beyond either end lies a line break."""
        table = np.zeros(256, np.bool_)
        table[list(characters)] = True
        found: Mask = table.take(self.codes.take(places, mode="clip"))
        if len(places) and (places[0] < 0 or places[-1] >= len(self.data)):
            found[(places < 0) | (places >= len(self.data))] = b"\n" in characters
        return found

    @cached_property
    def quotes(self) -> Places:
        """The quotes that open and close, in turn. One in the middle of an unquoted field does neither."""
        separator, quote, backslash, padded, _ = self.syntax
        quotes = self.every(quote)
        if backslash:
            quotes = quotes[~self.holds(quotes - 1, b"\\") | self.holds(quotes - 2, b"\\")]
        if self.holds(quotes[::2] - 1, b"\r\n" + separator + quote).all():
            return quotes
        opens = self.holds(quotes - 1, b"\r\n" + separator)
        if padded:
            opens |= self.holds(quotes - 1, b" ") & self.holds(quotes - 2, separator)
        kept: list[int] = []
        for place, at_start in zip(quotes.tolist(), opens.tolist(), strict=True):
            if at_start or len(kept) % 2 or (kept and kept[-1] == place - 1):
                kept.append(place)
        return np.array(kept, np.intp)

    def unquoted(self, places: Places) -> Places:
        return places[np.searchsorted(self.quotes, places) % 2 == 0] if len(self.quotes) else places

    @cached_property
    def _all_breaks(self) -> Places:
        feeds, returns = self.every(b"\n"), self.every(b"\r")
        return np.sort(np.concatenate([feeds, returns]), kind="stable") if len(returns) else feeds

    @cached_property
    def breaks(self) -> Places:
        return self.unquoted(self._all_breaks)

    @cached_property
    def rows(self) -> tuple[Places, Places]:
        """The starts and the ends. A line of nothing but spaces and separators is not a row."""
        starts = np.concatenate([[0], self.breaks + 1])[:-1]
        starts, ends = starts[starts < self.breaks], self.breaks[starts < self.breaks]
        blank, comment = b" \t\x1a" + self.syntax.separator, self.syntax.comment
        doubtful = self.holds(starts, blank + comment)
        if not comment:
            doubtful &= self.holds(ends - 1, blank)
        rows = np.flatnonzero(doubtful).tolist()
        empty = [
            row for row in rows if self.data[starts[row] : ends[row]].lstrip(blank)[:1] in (b"", comment)
        ]
        return np.delete(starts, empty), np.delete(ends, empty)

    def runaway(self) -> int | None:
        """Where a quote opens that swallows a line break and is then closed in the middle of a field."""
        if len(self.breaks) == len(self._all_breaks):
            return None
        closers = self.quotes[1::2]
        openers = self.quotes[::2][: len(closers)]
        spanning = np.searchsorted(self._all_breaks, openers) < np.searchsorted(self._all_breaks, closers)
        wrong = spanning & ~self.holds(closers + 1, b"\r\n " + self.syntax.separator + self.syntax.quote)
        return int(openers[wrong.argmax()]) if wrong.any() else None

    def unpadded(self) -> "Scan":
        """Without the spaces that follow a separator or begin a line."""
        spaces = self.unquoted(self.every(b" "))
        padding = spaces[self.holds(spaces - 1, b"\r\n" + self.syntax.separator)]
        return Scan(np.delete(self.codes, padding).tobytes(), self.syntax)

    @cached_property
    def separators(self) -> Places:
        return self.unquoted(self.every(self.syntax.separator))

    def fields(self) -> Places:
        """How many fields each row has."""
        starts, ends = self.rows
        return np.searchsorted(self.separators, ends) - np.searchsorted(self.separators, starts) + 1
