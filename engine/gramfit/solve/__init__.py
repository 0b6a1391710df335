"""The algebra of sums: the basis, rank, elimination, Cholesky and digits."""
