"""One file for each way from sums to estimates."""
