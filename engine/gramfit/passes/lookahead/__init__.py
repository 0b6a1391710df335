"""The earlier passes that find a formula's domains, knots, means and standard deviations."""

from gramfit.passes.lookahead.completion import look_ahead

__all__ = ["look_ahead"]
