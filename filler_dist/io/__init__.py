"""Formats: where data comes from, and where the result goes."""
