"""Streaming least squares: fit data larger than memory, update the fit, merge partial sums.

`fit` fits a formula to files or to data in memory, and `fit_many` does so for each group. An
`Accumulator` takes rows as they arrive; `merge` and `load` give one too. The examples of a class's
methods use the variables that its own docstring makes.
"""

from importlib import import_module

TYPE_CHECKING = False  # Importing `typing` for this would slow `gramfit --help`.
if TYPE_CHECKING:
    from gramfit.api.accumulator import Accumulator as Accumulator
    from gramfit.api.accumulator import load as load
    from gramfit.api.accumulator import merge as merge
    from gramfit.api.columns import Columns as Columns
    from gramfit.api.columns import columns as columns
    from gramfit.api.compiling import compile as compile
    from gramfit.api.cross_validation import CrossValidation as CrossValidation
    from gramfit.api.fit import fit as fit
    from gramfit.api.fit import fit_many as fit_many
    from gramfit.api.fits import Fits as Fits
    from gramfit.api.path import PenaltyPath as PenaltyPath
    from gramfit.api.periodogram import Periodogram as Periodogram
    from gramfit.api.periodogram import periodogram as periodogram
    from gramfit.api.result import Fit as Fit
    from gramfit.api.saved_model import load_model as load_model
    from gramfit.api.score import Score as Score
    from gramfit.api.update_state import update_state as update_state
    from gramfit.errors import GramfitError as GramfitError
    from gramfit.solve.penalties import ElasticNet as ElasticNet
    from gramfit.solve.penalties import Lasso as Lasso
    from gramfit.solve.penalties import Ridge as Ridge

# Each public name, and the module that is imported when it is first used.
_HOMES = {
    "Accumulator": "api.accumulator",
    "Columns": "api.columns",
    "CrossValidation": "api.cross_validation",
    "ElasticNet": "solve.penalties",
    "Fit": "api.result",
    "Fits": "api.fits",
    "GramfitError": "errors",
    "Lasso": "solve.penalties",
    "PenaltyPath": "api.path",
    "Periodogram": "api.periodogram",
    "Ridge": "solve.penalties",
    "Score": "api.score",
    "columns": "api.columns",
    "compile": "api.compiling",
    "fit": "api.fit",
    "fit_many": "api.fit",
    "load": "api.accumulator",
    "load_model": "api.saved_model",
    "merge": "api.accumulator",
    "periodogram": "api.periodogram",
    "update_state": "api.update_state",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gramfit' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"gramfit.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
