"""A seeded search for ordinary calls that take far longer than their work needs."""
