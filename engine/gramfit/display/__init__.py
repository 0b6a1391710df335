"""Estimates as text, HTML, plain values and plots."""
