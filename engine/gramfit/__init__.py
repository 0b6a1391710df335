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
    from gramfit.result import Fit as Fit
    from gramfit.selection.penalties import ElasticNet as ElasticNet
    from gramfit.selection.penalties import Lasso as Lasso
    from gramfit.selection.penalties import PenaltyPath as PenaltyPath
    from gramfit.selection.penalties import Ridge as Ridge
    from gramfit.selection.validation import CrossValidation as CrossValidation
    from gramfit.updates.updating import update_state as update_state

# Each public name, and the module that is imported when it is first used.
_HOMES = {
    "Accumulator": "accumulator",
    "CrossValidation": "selection.validation",
    "ElasticNet": "selection.penalties",
    "Fit": "result",
    "Fits": "many",
    "GramfitError": "errors",
    "Lasso": "selection.penalties",
    "PenaltyPath": "selection.penalties",
    "Ridge": "selection.penalties",
    "fit": "fitting",
    "fit_many": "many",
    "load": "accumulator",
    "merge": "accumulator",
    "update_state": "updates.updating",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gramfit' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"gramfit.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
