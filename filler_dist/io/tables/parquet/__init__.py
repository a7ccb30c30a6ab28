"""Parquet files, read and written by the row group."""
