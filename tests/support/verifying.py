"""Changing a Parquet output, for `verify` to find."""

import pyarrow.parquet as pq

CHANGED = "in the cross-check, {} observed cells differ from the input, first {}"


def rewrite(path, change):
    table = pq.read_table(path, partitioning=None)
    pq.write_table(change(table).replace_schema_metadata(table.schema.metadata), path)


def with_column(name, values):
    return lambda table: table.set_column(table.schema.get_field_index(name), name, [values])
