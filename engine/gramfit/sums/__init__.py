"""The mergeable state, its ledger of sources, and its file format."""
