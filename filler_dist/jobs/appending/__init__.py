"""Filling what an input has gained since its output was finished."""
