"""Typed columns and labels, as numbers for a model. It needs no torch."""
