"""Completions of series, drawn jointly over steps, columns and the members of a cohort.

`coding` splits a row into amounts and states. A Gaussian `field` draws the amounts, and `chains`
draw the states. `sampler` runs both over segments, and `drawer` takes that to rows at their times.
"""
