"""Finding the time that data names, and reading it."""

from filler_dist.encoding.times.cells import Times
from filler_dist.encoding.times.clock import Clock
from filler_dist.encoding.times.finding import find_clocks, match_clock
from filler_dist.encoding.times.text import DateEvidence

__all__ = ["Clock", "DateEvidence", "Times", "find_clocks", "match_clock"]
