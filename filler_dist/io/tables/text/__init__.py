"""Delimited text, which the workers read and write a range of bytes at a time."""
