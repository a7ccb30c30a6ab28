"""Where the records and fields of some text lie, which Arrow's reader does not tell.

The rules are those of Python's csv module with `skipinitialspace`: a quote counts only at the
start of a field, after any spaces, and a line ends in LF, CRLF or CR.
"""

from functools import cached_property

import numpy as np

LF, CR, SPACE, QUOTE = b'\n\r "'
STAND_INS = bytes([*range(1, 9), *range(14, 32)])  # control characters


class Records:
    """The whole records at the start of some UTF-8 text. Places count its bytes."""

    def __init__(
        self, data: bytes, delimiter: str, is_last: bool, limit: int, is_simple: bool = False
    ) -> None:
        """Only those that start before `limit`. The last record of a file needs no ending.

        They are simple if no quotes hide a delimiter or a line break, which saves finding them.
        """
        self.delimiter = self.stand_in = delimiter.encode()
        text = data
        if not delimiter.isascii():  # Arrow takes one byte. The spaces keep every place.
            unused = next(byte for byte in STAND_INS if byte not in data)
            self.stand_in = bytes([unused]).ljust(len(self.delimiter))
            text = data.replace(self.delimiter, self.stand_in)
        if is_last and text and text[-1] not in (LF, CR):
            text += b"\n"
        # A CR at the very end may be half of a CRLF.
        size = len(text) if is_last else max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
        # It ends in a line break, so that index -1 serves as the one before the first record.
        self.bytes = np.frombuffer(text, np.uint8, size)
        self._quotes = self._find_quotes() if QUOTE in text and not is_simple else np.empty(0, int)

        breaks = self._find_breaks(CR in text)
        last_lines = np.flatnonzero(self._is_outside(breaks))
        edges = np.append(0, breaks[last_lines] + 1)
        count = min(len(last_lines), int(np.searchsorted(edges, limit)))
        self.starts, ends = edges[:count], edges[1 : count + 1]
        is_crlf = (self.bytes[ends - 1] == LF) & (self.bytes[np.maximum(ends - 2, 0)] == CR)
        self.stops = ends - 1 - is_crlf  # before the line ending
        self.ends = np.minimum(ends, len(data))
        self.lines = np.append(0, last_lines[:count] + 1)  # before each record, and in all
        self.data, self.bytes = data[: edges[count]], self.bytes[: edges[count]]

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def spans_lines(self) -> bool:
        return bool(self.lines[-1] > len(self))

    @cached_property
    def delimiters(self) -> np.ndarray:
        places = np.flatnonzero(self.bytes == self.stand_in[0])
        if self.stand_in[0] == SPACE:  # further spaces are padding
            places = places[~self._separates(places - 1)]
        return places[self._is_outside(places)] if len(self._quotes) else places

    @cached_property
    def first_delimiters(self) -> np.ndarray:
        """How many come before each record, and in all."""
        return np.append(np.searchsorted(self.delimiters, self.starts), len(self.delimiters))

    @property
    def widths(self) -> np.ndarray:
        return np.diff(self.first_delimiters) + 1

    def fields(self, records: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The start and stop of some fields, with their padding and quotes."""
        if not len(self.delimiters):
            return self.starts[records], self.stops[records]
        after = self.first_delimiters[records] + places
        starts = self.delimiters.take(after - 1, mode="clip") + len(self.delimiter)
        is_last = after == self.first_delimiters[records + 1]
        return (
            np.where(places == 0, self.starts[records], starts),
            np.where(is_last, self.stops[records], self.delimiters.take(after, mode="clip")),
        )

    def padding(self) -> tuple[np.ndarray, np.ndarray]:
        """The start and stop of the spaces before fields."""
        starts = self.starts[self.bytes[self.starts] == SPACE]
        if SPACE in self.data or self.stand_in != self.delimiter:
            is_padded = (self.bytes[:-1] == self.stand_in[0]) & (self.bytes[1:] == SPACE)
            places = np.flatnonzero(is_padded)
            if self.stand_in[0] == SPACE:
                places = places[~self._separates(places - 1)]
            starts = np.append(starts, places[self._is_outside(places)] + 1)
        return starts, self.past_spaces(starts)

    def past_spaces(self, places: np.ndarray, step: int = 1) -> np.ndarray:
        places, moving = places.copy(), np.flatnonzero(self.bytes[places] == SPACE)
        while len(moving):
            places[moving] += step
            moving = moving[self.bytes[places[moving]] == SPACE]
        return places

    def _find_breaks(self, has_returns: bool) -> np.ndarray:
        """The last byte of each line."""
        is_break = self.bytes == LF
        if has_returns:
            is_break |= (self.bytes == CR) & ~np.append(is_break[1:], False)
        return np.flatnonzero(is_break)

    def _find_quotes(self) -> np.ndarray:
        """The places at which quoted text starts and stops, in turn.

        An even run of quotes changes nothing. An odd one closes what is open, and otherwise opens
        only at the start of a field. So after an odd run elsewhere, nothing is open.
        """
        quotes = np.flatnonzero(self.bytes == QUOTE)
        if not (is_first := self.bytes[quotes - 1] != QUOTE).all():
            firsts = np.flatnonzero(is_first)
            quotes = quotes[firsts[np.diff(firsts, append=len(quotes)) & 1 == 1]]
        before = quotes - 1 if self.stand_in[0] == SPACE else self.past_spaces(quotes - 1, -1)
        may_open = self._separates(before)
        if may_open[::2].all():  # as in any well-formed file
            return quotes
        counts = np.cumsum(may_open)
        is_open = (counts - np.maximum.accumulate(counts * ~may_open)) & 1 == 1
        return quotes[np.diff(is_open, prepend=False)]

    def _separates(self, places: np.ndarray) -> np.ndarray:
        found = self.bytes[places]
        return (found == self.stand_in[0]) | (found == LF) | (found == CR)

    def _is_outside(self, places: np.ndarray) -> np.ndarray:
        """Of quotes. The places are in order."""
        if len(places) <= len(self._quotes):  # the fewer are looked up among the others
            return np.searchsorted(self._quotes, places) & 1 == 0
        if not len(self._quotes):
            return np.ones(len(places), bool)
        counts = np.diff(np.searchsorted(places, self._quotes), prepend=0, append=len(places))
        return np.repeat(np.arange(len(counts)) & 1 == 0, counts)
