"""Blocks to sums: choosing centres and kernels, and running them."""

from gramfit.tally.gram_pass import GramPass
from gramfit.tally.tally import Care, Tally

__all__ = ["Care", "GramPass", "Tally"]
