"""Mergeable sums, in tables keyed by labels."""
