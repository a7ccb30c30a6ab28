"""The cross-check of `verify`: both files as xarray and pyarrow read them.

A fault in the job's own reader would hide itself from a check that used that reader. So nothing
here calls it, and the rules for gaps are stated a second time, on purpose. They only have to say
which cells a job may change.
"""
