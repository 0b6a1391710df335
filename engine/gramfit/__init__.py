"""Streaming least squares."""
