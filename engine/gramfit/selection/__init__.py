"""Choosing a model: penalties and cross-validation."""
