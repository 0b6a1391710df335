"""Fixed effects: eliminating them from the sums, counting them, and finding singletons."""
