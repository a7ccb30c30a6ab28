"""Inputs and outputs: gaps and packing, and labelled arrays as rows of features."""
