"""Evaluating an expression's tree on a batch of rows."""
