"""`compile`: filling the cache of kernels ahead of any fit."""

from pathlib import Path

from gramfit.errors import GramfitError
from gramfit_kernels.compiling import compile_all


def compile() -> list[Path]:
    """Compile every kernel now, so that later processes start at once. Gives the cache's files.

    Run it as you build a container image, or once on each of a cluster's machines. The cache is for
    one model of processor: see the manual for an image that must run on several.

    Examples
    --------
    >>> files = gramfit.compile()  # doctest: +SKIP
    """
    files = compile_all()
    if None in files:
        raise GramfitError(
            "The compiled kernels could not be saved, so every process will compile them again. "
            "Set NUMBA_CACHE_DIR to a folder that can be written."
        )
    return [*filter(None, files)]
