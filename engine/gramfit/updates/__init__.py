"""Bringing sources into a state, and keeping a saved one up to date."""
