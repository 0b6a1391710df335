"""Sums with a ledger of the rows that they hold, and their file."""
