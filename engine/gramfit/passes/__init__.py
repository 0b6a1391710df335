"""Passes over the rows: binding a model, summing products, and evaluating a fit."""
