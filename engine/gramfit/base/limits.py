"""The limits that the manual states. Past one, gramfit refuses before it allocates."""

FORMULA_LENGTH = 200_000
FORMULA_NESTING = 50
COLUMNS = 5_000
SUMMED_COLUMNS = 6_000  # With the lower-order terms of each power and product.
COMBINATIONS = 128  # Of categories and splines.
DEGREE = 20
SERIES_DEGREE = 500
SPLINE_DEGREE = 10
SMOOTH_SIZE = 1_000  # The k of one variable.
POLYNOMIAL_PRODUCTS = 50_000  # Of two terms, in exact arithmetic, to multiply a formula out.
CENTRED_TERMS = 500_000  # In all the columns, once each is written about the centre.
SEARCH_COLUMNS = 32  # Of the formula of a periodogram.
SEARCH_HARMONICS = 10
SEARCH_CELLS = 1 << 25  # In all its grids.
SEARCH_CYCLES = 10**12  # Of the shortest period in the span; float64 must tell the periods apart.
ABSORBED_LEVELS = 10_000_000
GROUPS = 1_000_000
GROUPS_READ_AGAIN = 20_000
CLUSTERS = 50_000_000
FOLDS = 100
SHARDS = 100_000
THREADS = 1_024
ROW_BYTES = 64 << 20  # Of one row of a text file.
STATE_BYTES = 4 << 30
