"""A seed to a case: a model, options, a source, an interface, an order of rows and a size."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from benchmarks.cliffs import inputs, work
from benchmarks.cliffs.machine import NOMINAL
from benchmarks.cliffs.models import Model, any_fit, effects, errors, groups, numbers, terms
from benchmarks.cliffs.work import Shape, Term

NOMINAL_SECONDS = 0.3  # Rows are halved until the work is nominally under this.
MOST_VALUES = 8_000_000
LEAST_ROWS_TO_A_COEFFICIENT = 10
PREAMBLE = """\
import pathlib, tempfile, numpy as np, gramfit, gramfit.cli, gramfit.sklearn
from benchmarks.cliffs.inputs import numbered, rows_of, stored
folder = pathlib.Path(tempfile.mkdtemp())"""


class Case(NamedTuple):
    """Python that runs after `PREAMBLE`. The set-up makes `rows` and `source`."""

    set_up: str
    call: str
    work: Counter[str]
    labels: tuple[str, ...]


class Call(NamedTuple):
    text: str
    work: Callable[[Shape], Counter[str]]
    set_up: str = ""


def by_function(model: Model) -> Call:
    function = any_fit(model)
    return Call(f"gramfit.{function}({model.arguments('source')}).se", work.fitting)


def by_command(model: Model) -> Call:
    any_fit(model)
    model.sources = tuple(inputs.ON_DISK)
    words = f"'fit', {model.formula}, source{model.words()}"
    return Call(f"assert not gramfit.cli.run([{words}])", work.fitting)


def by_accumulator(model: Model) -> Call:
    grouped, shape = model.chance(0.3), model.shape
    terms(model, streaming=True, small=grouped)
    if grouped:
        groups(model)
    else:
        effects(model, 0.3)
    if model.chance(0.3):
        model.options |= {"half_life": model.pick(3, 30, 300), "time": "t"}
        shape.terms.append(Term("", ("t",), functions=1))
    elif not grouped:
        errors(model, "classical", "classical", "clustered", "HAC")
    lags = model.options.pop("lags", None)
    new = f"gramfit.Accumulator({model.arguments()})"
    solve = f".solve{'_many' * grouped}({f'lags={lags}' if lags else ''}).se"
    way = model.pick("at once", "updates", "merge", "save")
    if way == "at once":
        return Call(f"{new}.update(source){solve}", work.fitting)
    if way == "save":
        text = f"{new}.update(source).save(folder / 'state')\ngramfit.load(folder / 'state'){solve}"
        return Call(text, lambda shape: work.fitting(shape) + work.saving(shape, sums=True))
    model.sources, shape.batches = ("arrow",), model.pick(10, 100, 1000 if way == "updates" else 30)
    parts = f"source.to_batches(len(source) // {shape.batches})"
    if way == "updates":
        return Call(
            f"sums = {new}\nfor part in {parts}:\n    sums.update(part)\nsums{solve}", work.fitting
        )

    def merging(shape: Shape) -> Counter[str]:
        part = work.summing(replace(shape, rows=shape.rows // shape.batches, batches=1))
        part += Counter(value=work.EXACT * shape.size * shape.nonzero, call=work.FIT_CALLS)
        del part["reading"]
        return work.fitting(shape) + work.times(shape.batches, part)

    return Call(f"gramfit.merge({new}.update(part) for part in {parts}){solve}", merging)


def by_estimator(model: Model) -> Call:
    numbers(model, 3, 10, 100, 1000)
    model.sources, model.shape.responses = ("arrow",), model.pick(1, 1, 20)
    kind = model.pick(None, None, "l1", "l2")
    model.shape.penalised = bool(kind)
    frame = "frame = rows.to_pandas().astype(float).fillna(0)"
    x = model.pick(
        "{}",
        "np.array({}, order='C')",
        "np.array({}, order='F')",
        "np.array({}, 'float32', order='C')",
    )
    x, y = x.format("frame.filter(like='x')"), "frame.filter(like='y').values.squeeze()"
    set_up = f"{frame}\nX, y = {x}, {y}"
    estimator = f"gramfit.sklearn.GramRegressor(penalty={kind!r}, alpha=0.01)"
    text = f"{estimator}.fit(X, y).predict(X)"
    return Call(text, lambda shape: work.fitting(shape) + work.predicting(shape), set_up)


def by_saved_state(model: Model) -> Call:
    """A first update from files, and then one that finds nothing new."""
    terms(model, streaming=True)
    effects(model, 0.3)
    model.sources, per_file = tuple(inputs.ON_DISK), model.chance(0.4)
    words = f"'update', str(state), source{model.words()}" + ", '--per-file'" * per_file
    text = f"""\
(state := folder / 'state').unlink(missing_ok=True)
assert not gramfit.cli.run([{words}, '--formula', {model.formula}])
gramfit.update_state(state, source).solve().se"""

    def updating(shape: Shape) -> Counter[str]:
        copies = 2 + shape.batches * per_file
        return work.fitting(shape) + work.times(copies, work.saving(shape, sums=True))

    return Call(text, updating)


def describing(model: Model) -> Call:
    terms(model)
    effects(model, 0.5)
    labels = len(model.levels)

    def summarising(shape: Shape) -> Counter[str]:
        values = shape.rows * (shape.dense + labels)
        return Counter(reading=1, value=3 * values, call=work.calls_of_pass(shape) + work.FIT_CALLS)

    return Call("str(gramfit.columns(source))", summarising)


def fitted(model: Model) -> str:
    """The set-up for what is done with a fit."""
    any_fit(model)
    model.shape.responses = 1
    function = "fit_many" if model.shape.groups > 1 else "fit"
    return f"fit = gramfit.{function}({model.arguments('rows')})\nfit.se"


def reporting(model: Model) -> Call:
    """What reads no rows, and so should take no longer than the solve."""
    set_up, shape = fitted(model), model.shape
    model.sources, ways = ("arrow",), ["str(fit)", "fit.to_pandas()"]
    if shape.groups == 1:
        ways += ["fit.to_dict()", *["fit.effects()"] * bool(shape.absorbed)]
    if shape.groups == 1 and not (shape.penalised or shape.total("smooth")):
        ways += ["fit.f_test()", "fit.anova(type=2)", "fit.vif()", "fit.estimate('exp(x0)')"]
        ways += ["fit.instrument_tests()"] * 3 * ("[I(" in model.formula)
    return Call(model.pick(*ways), work.reporting, set_up)


def on_new_rows(model: Model) -> Call:
    set_up, shape = fitted(model), model.shape
    ways = ["predict", "score", "predict_to", "save_model", "derivative"]
    is_unknown = shape.absorbed[1:] or (shape.absorbed and (shape.se or shape.clusters))
    way = model.pick(
        *ways, *["interval"] * (shape.groups == 1 and not (shape.penalised or is_unknown))
    )
    if way == "interval":
        text = "fit.predict_table(source, interval='confidence', unseen='nan')"
        return Call(text, lambda shape: work.predicting(shape, variances=True), set_up)
    if way == "predict_to":
        text = "fit.predict_to(source, folder / 'out.parquet', unseen='nan')"
        return Call(text, lambda shape: work.predicting(shape) + Counter(write=shape.rows), set_up)
    if way == "save_model":
        text = "fit.save_model(folder / 'model')\ngramfit.load_model(folder / 'model').se"
        return Call(text, lambda shape: work.saving(shape, sums=False), set_up)
    option = ", derivative='x0'" * (way == "derivative")
    text = "fit.score(source)" if way == "score" else f"fit.predict(source, unseen='nan'{option})"
    return Call(text, work.predicting, set_up)


def period_search(model: Model) -> Call:
    numbers(model, 0, 0, 1, 10)
    if model.chance(0.3):
        model.shape.terms.append(Term("C(a)", (), sparse=model.label("a", 2, 6), nonzero=1))
    cycles, harmonics = model.pick(300, 5000, 50_000), model.pick(1, 1, 3)
    model.columns.append("t")
    model.options |= {"time": "t", "periods": (inputs.DAYS / cycles, 500), "harmonics": harmonics}
    text = f"gramfit.periodogram({model.arguments('source')}).best"
    return Call(text, lambda shape: work.searching(shape, cycles, harmonics))


def cross_validation(model: Model) -> Call:
    terms(model, streaming=True)
    folds, model.shape.penalised = model.pick(5, 20), True
    chosen = model.pick("Lasso", "Ridge")
    sums = f"gramfit.Accumulator({model.arguments()}, folds={folds}).update(source)"
    text = f"{sums}.cross_validate(penalty=gramfit.{chosen}()).best"

    def validating(shape: Shape) -> Counter[str]:
        # Each fold is solved once, and a hundred penalties take a few sweeps each from the last.
        path = work.solving(shape) + Counter(value=100 * 5 * shape.size**2, call=100 * 20)
        dealing = Counter(scatter=shape.rows * shape.dense)
        return work.summing(shape) + dealing + work.times(folds + 1, path)

    return Call(text, validating)


INTERFACES = {
    by_function: 8,
    by_command: 3,
    by_accumulator: 4,
    by_saved_state: 1,
    on_new_rows: 4,
    reporting: 2,
    describing: 0.5,
    by_estimator: 1,
    period_search: 1,
    cross_validation: 1,
}


def draw(seed: int) -> Case:
    rng = random.Random(seed)
    while not (case := _attempt(Model(rng))):
        pass
    return case


def _attempt(model: Model) -> Case | None:
    """None if the model needs more rows, or more time, than a case may have."""
    (interface,) = model.rng.choices(list(INTERFACES), list(INTERFACES.values()))
    call, shape = interface(model), model.shape
    source = model.pick(*model.sources)
    used = (name for term in shape.terms for name in term.columns)
    columns = list(dict.fromkeys([*model.levels, *used, *model.columns, *model.responses]))
    # Text takes about twenty times as long to read as Parquet.
    reading = len(columns) * NOMINAL.write * (10 if ".csv" in source or ".json" in source else 0.5)
    least = max(
        LEAST_ROWS_TO_A_COEFFICIENT * shape.size * shape.groups,
        3 * (sum(shape.absorbed) + shape.slopes) * shape.groups * (5 if shape.family else 1),
        *shape.clusters,
    )
    shape.rows, parts = model.pick(20_000, 200_000, 2_000_000, 2_000_000), shape.batches
    while shape.rows >= max(least, 5000):
        if "small" in source:
            shape.batches = shape.rows // inputs.SMALL_BATCH
        else:
            shape.batches = inputs.SPARK_PARTS if "spark" in source else parts
        # A model that is only used must still be fitted first.
        needed = call.work(shape) | work.fitting(shape)
        nominal = work.seconds(needed, NOMINAL, reading * shape.rows)
        if nominal < NOMINAL_SECONDS and shape.rows * len(columns) <= MOST_VALUES:
            break
        shape.rows //= 2
    else:
        return None
    sortable = [name for name in columns if name in {*model.levels, "t", "when", "x0", "y"}]
    details = {
        "numbers": model.pick("float64", "float64", *inputs.NUMBER_TYPES),
        "labels": model.pick(*inputs.LABEL_TYPES),
        "skewed": model.chance(0.3),
        "family": shape.family,
        "order": model.pick(None, model.pick(*sortable)),
    }
    keywords = ", ".join(f"{name}={value!r}" for name, value in details.items() if value)
    regressors = sum(name.startswith("x") for name in columns)
    others = " ".join(name for name in columns if not name.startswith("x"))
    rows = f"rows = rows_of({shape.rows:_}, {regressors}, {others!r}, {model.levels}, {keywords})"
    set_up = "\n".join([rows, f"source = stored(rows, {source!r}, folder)", call.set_up])
    return Case(set_up.strip(), call.text, call.work(shape), tuple(model.levels))
