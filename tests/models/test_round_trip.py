"""A loaded model does all that the fit did which saved it."""

import numpy as np
import pyarrow as pa
import pytest

import gramfit
from tests.models.cases import HARD, MANY, assert_close, hard_fit, many_fits
from tests.prediction.kinds_of_fit import KINDS, fit_of, rows_of

ROWS, NEW = rows_of(0), rows_of(1, 100)


@pytest.fixture
def reloaded(tmp_path):
    def reload(fit, **options):
        fit.save_model(tmp_path / "fit.model")
        return gramfit.load_model(tmp_path / "fit.model", **options)

    return reload


def answers(fit, new):
    """All that can be asked of a fit, with the message of any refusal."""
    calls = [
        fit.to_dict,
        lambda: fit.score(new).to_dict(),
        lambda: fit.predict_table(new, residuals=True, unseen="nan").to_pydict(),
        lambda: fit.predict_table(new, interval="confidence", unseen="nan").to_pydict(),
        lambda: fit.predict_table(new, interval="prediction", unseen="nan").to_pydict(),
        lambda: fit.effects().to_pydict(),
        lambda: (fit.aic, fit.bic),
        fit.vif,
        lambda: str(fit.anova()),
        lambda: str(fit.anova(type=2)),
        lambda: str(fit.wald("x = 1")),
        lambda: [str(fit), *map(str, fit.first_stage.values())],
    ]
    found = []
    for call in calls:
        try:
            found.append(call())
        except gramfit.GramfitError as error:
            found.append(str(error))
    return found


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_fit_answers_as_before(kind, reloaded):
    fit = fit_of(kind)
    assert_close(answers(reloaded(reloaded(fit)), NEW), answers(fit, NEW))


@pytest.mark.parametrize("case", HARD)
def test_what_only_the_rows_gave_is_kept(case, reloaded):
    fit, rows = hard_fit(case)
    assert_close(answers(reloaded(fit), rows[:60]), answers(fit, rows[:60]))


def test_fits_from_a_state_are_saved(reloaded):
    folds = gramfit.Accumulator("y ~ x + poly(o, 2) + g", folds=3).update(ROWS)
    forgetting = gramfit.Accumulator("y ~ x + g", time="t", half_life=30).update(ROWS)
    for fit in (
        folds.solve("y ~ poly(o, 2) + x"),
        folds.cross_validate(penalty=gramfit.Ridge()).fit,
        folds.path(gramfit.Lasso())[40],
        forgetting.solve(),
        (folds - gramfit.Accumulator(folds.formula, folds=3).update(ROWS[:99])).solve(),
    ):
        assert_close(answers(reloaded(fit), NEW), answers(fit, NEW))


@pytest.mark.parametrize("case", MANY)
def test_many_fits_and_each_of_them_are_saved(case, reloaded):
    fits, rows = many_fits(case)
    loaded, new = reloaded(fits), rows[:60]
    assert (loaded.to_dict(), str(loaded)) == (fits.to_dict(), str(fits))
    assert_close(*(each.score(new, response="y").to_dict() for each in (loaded, fits)))
    for label in fits.labels[1:3]:
        expected = answers(fits[label], new)
        assert_close(answers(loaded[label], new), expected)
        assert_close(answers(reloaded(fits[label]), new), expected)


@pytest.mark.parametrize(
    ("kind", "plot"), [("gamma", "smooths"), ("HC3", "coefficients"), ("clustered", "fit")]
)
def test_a_loaded_model_draws_the_same_lines(kind, plot, reloaded):
    plt = pytest.importorskip("matplotlib.pyplot")
    fit = fit_of(kind)
    figures = [each.plot(plot, NEW if plot == "fit" else None) for each in (reloaded(fit), fit)]
    lines = [[line.get_xydata().tolist() for line in f.axes[0].lines] for f in figures]
    plt.close("all")
    assert lines[1]
    assert_close(*lines)


def test_functions_are_named_and_asked_for_again(reloaded):
    functions = {"log": np.cbrt}
    fit = gramfit.fit("y ~ log(x)", ROWS, functions=functions)
    assert str(reloaded(fit)) == str(fit)
    with pytest.raises(gramfit.GramfitError, match=r"load_model\(path, functions=\{'log'"):
        reloaded(fit).predict(NEW)
    assert np.array_equal(reloaded(fit, functions=functions).predict(NEW), fit.predict(NEW))


def test_text_options_are_remembered_and_paths_and_clusters_are_not(tmp_path, reloaded):
    path = tmp_path / "private.csv"
    path.write_text("x,y,who\n0,1,ann\n1,3,bob\n2,4,ann\n3,8,eve\n-999,0,eve\n")
    fit = reloaded(gramfit.fit("y ~ x", path, cluster="who", csv={"missing": "-999"}))
    assert fit.predict(path) == pytest.approx([0.7, 2.9, 5.1, 7.3, np.nan], nan_ok=True)
    saved = (tmp_path / "fit.model").read_bytes()
    assert b"private" not in saved
    assert b'"ann"' not in saved


def test_what_is_no_whole_fit_is_refused(tmp_path):
    too_few = gramfit.fit_many("y ~ x", pa.table({"x": [1, 2], "y": [1, 2]}), by="y")[1]
    with pytest.raises(gramfit.GramfitError, match="no fit to save"):
        too_few.save_model(tmp_path / "fit.model")
    with pytest.raises(gramfit.GramfitError, match="only with its two-stage fit"):
        fit_of("instruments").first_stage["d"].save_model(tmp_path / "fit.model")
    assert not list(tmp_path.iterdir())
