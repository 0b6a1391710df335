"""Sums to a solution: the basis, Cholesky, rank, digits and covariance."""
