"""The sums of many groups in one state."""
