"""The shared vocabulary: limits, kinds, labels, times and safe writing."""
