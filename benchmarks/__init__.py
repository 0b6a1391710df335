"""Races between gramfit and its peers. `python -m benchmarks --help` says how to run them."""

import os

# The first two hold NumPy back, and the last makes every start-up compile Python.
HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")


def remove_handicaps() -> None:
    """From the environment of the processes that are started next."""
    for name in HANDICAPS:
        os.environ.pop(name, None)
