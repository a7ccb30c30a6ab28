"""Blocks, the passes over them, and the interface of what runs a pass."""
