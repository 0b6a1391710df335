"""Generalised linear models, by Newton's method on reweighted Gram passes."""
