"""Scan, fit, fill and verify, each written once, for any method, layout, executor and output."""
