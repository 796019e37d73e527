"""Labelling points by the modes of a density."""
