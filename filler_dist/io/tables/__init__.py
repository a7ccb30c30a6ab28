"""Tables in delimited text and Parquet."""
