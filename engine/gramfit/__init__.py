"""Streaming least squares: fit data larger than memory, update the fit, merge partial sums."""

from importlib import import_module

TYPE_CHECKING = False  # Importing `typing` for this would slow `gramfit --help`.
if TYPE_CHECKING:
    from gramfit.accumulator import Accumulator as Accumulator
    from gramfit.accumulator import load as load
    from gramfit.accumulator import merge as merge
    from gramfit.errors import GramfitError as GramfitError
    from gramfit.fitting import fit as fit
    from gramfit.many import Fits as Fits
    from gramfit.many import fit_many as fit_many
    from gramfit.penalties import ElasticNet as ElasticNet
    from gramfit.penalties import Lasso as Lasso
    from gramfit.penalties import PenaltyPath as PenaltyPath
    from gramfit.penalties import Ridge as Ridge
    from gramfit.result import Fit as Fit
    from gramfit.validation import CrossValidation as CrossValidation

# Each public name, and the module that is imported when it is first used.
_HOMES = {
    "Accumulator": "accumulator",
    "CrossValidation": "validation",
    "ElasticNet": "penalties",
    "Fit": "result",
    "Fits": "many",
    "GramfitError": "errors",
    "Lasso": "penalties",
    "PenaltyPath": "penalties",
    "Ridge": "penalties",
    "fit": "fitting",
    "fit_many": "many",
    "load": "accumulator",
    "merge": "accumulator",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gramfit' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"gramfit.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
