"""Penalised splines, with the strength of each penalty chosen by REML from the sums."""
