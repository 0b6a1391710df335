"""What a fit can say beyond its coefficients: robust errors, tests, effects and spectra."""
