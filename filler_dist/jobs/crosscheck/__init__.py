"""Having xarray and pyarrow compare an output with its input, on the workers."""

from filler_dist.jobs.crosscheck.arrays import ArrayCheck
from filler_dist.jobs.crosscheck.base import CrossCheck
from filler_dist.source import Source


def check_for(source: Source) -> type[CrossCheck]:
    if not source.is_table:
        return ArrayCheck
    from filler_dist.jobs.crosscheck.tables import TableCheck  # pyarrow comes with an extra

    return TableCheck
