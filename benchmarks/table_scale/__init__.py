"""A mean fill of large tables, from files to files, beside DuckDB and polars."""
