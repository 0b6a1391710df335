"""What holds several fits says how to reach one of them."""

import pickle
import re

import pytest

import gramfit

ROWS = {"x": range(60), "y": [at % 7 for at in range(60)], "g": [0, 1] * 30}


def test_a_method_of_one_fit_says_how_to_take_one_out():
    sums = gramfit.Accumulator("y ~ x", folds=3).update(ROWS)
    for several, name, remedy in (
        (gramfit.fit_many("y ~ x", ROWS, by="g"), "plot", "fits[label].plot"),
        (sums.path(gramfit.Ridge()), "plot", "path[step].plot"),
        (sums.cross_validate(), "predict", "scores.fit.predict"),
    ):
        with pytest.raises(AttributeError, match=re.escape(remedy)):
            getattr(several, name)
        with pytest.raises(AttributeError, match=r"no attribute 'plots'\.$"):
            _ = several.plots
        assert str(pickle.loads(pickle.dumps(several))) == str(several)
