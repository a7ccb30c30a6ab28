"""Rows that follow each other in time: one series, a panel of groups, or a network of stations."""
