"""`guided` for series: a stationary Gaussian proposes each fill, and a network corrects it."""
