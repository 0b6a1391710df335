"""`load_model`: the `Fit` or `Fits` that `save_model` wrote."""

from gramfit import model_file
from gramfit.api.fits import Fits
from gramfit.api.result import Fit
from gramfit.estimators.stack import Stack
from gramfit.expressions.user_functions import Functions
from gramfit.passes.binding import checked_functions
from gramfit.state.state_file import PathLike


def load_model(path: PathLike, *, functions: Functions | None = None) -> Fit | Fits:
    """Read a saved model, which prints, tests, predicts and scores as the original did.

    Parameters
    ----------
    path : path
        A file that `save_model` wrote. For a state, use `load`.
    functions : mapping of str to callable, optional
        Your own that the formula calls. The file only names them, and reading rows needs them.

    Examples
    --------
    >>> line.save_model("line.model")
    >>> gramfit.load_model("line.model").predict({"x": [10]})
    array([22.7])
    """
    fitted = model_file.load(path, checked_functions(functions))
    return Fits(fitted) if isinstance(fitted, Stack) else Fit(fitted)
