"""A seed to a case: a model, options, a source, an interface, an order of rows and a size."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from benchmarks.cliffs import inputs, work
from benchmarks.cliffs.machine import NOMINAL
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


@dataclass
class Model:
    """A model as it is drawn, and the shape of its work."""

    rng: random.Random
    shape: Shape = field(default_factory=lambda: Shape(0, []))
    options: dict[str, object] = field(default_factory=dict)
    levels: dict[str, int] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)  # Beyond the terms' and the labels.
    after_terms: str = ""
    sources: tuple[str, ...] = (*inputs.IN_MEMORY, *inputs.ON_DISK)

    def pick(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def label(self, name: str, *counts: int) -> int:
        return self.levels.setdefault(name, self.pick(*counts))

    @property
    def responses(self) -> list[str]:
        return ["y", *(f"y{index}" for index in range(1, self.shape.responses))]

    @property
    def formula(self) -> str:
        """As Python, in which a long sum of regressors is abbreviated."""
        terms = " + ".join(term.text for term in self.shape.terms if term.text)
        text = f"{' + '.join(self.responses)} ~ {terms or 1}{self.after_terms}"
        return "f" * ("{" in text) + repr(text)

    def arguments(self, *positional: str) -> str:
        keywords = (
            f"{name}={value}" if name == "penalty" else f"{name}={value!r}"
            for name, value in self.options.items()
        )
        return ", ".join([self.formula, *positional, *keywords])

    def words(self) -> str:
        """The options, for the command line."""
        words = []
        for name, values in self.options.items():
            for value in values if isinstance(values, list) else [values]:
                words += [f"--{name.replace('_', '-')}", str(value).removeprefix("gramfit.")]
        return "".join(f", {word!r}" for word in words)


def numbers(model: Model, *counts: int) -> None:
    names = tuple(f"x{index}" for index in range(model.pick(*counts)))
    text = f"{{numbered({len(names)})}}" if names[3:] else " + ".join(names)
    model.shape.terms.append(Term(text, names, dense=len(names)))


def basis(model: Model) -> Term:
    degree, waves, knots = model.pick(3, 8, 16), model.pick(3, 30, 300), model.pick(8, 40, 400)
    span = f"domain=[0, {inputs.DAYS}]"
    return model.pick(
        Term("log(w) + I(u * w)", ("u", "w"), dense=2, functions=1),
        Term(f"poly(t, {min(degree, 8)})", ("t",), series=min(degree, 8)),
        Term("poly(t, u, 4)", ("t", "u"), series=14),
        Term(f"chebyshev(t, {3 * degree}, {span})", ("t",), series=3 * degree),
        Term(f"fourier(t, {waves}, period=365.25)", ("t",), series=2 * waves, functions=2),
        Term(f"fourier(when, {degree}, period='1d')", ("when",), series=2 * degree, functions=2),
        Term(f"bs(t, df={knots})", ("t",), sparse=knots, nonzero=4, looks_ahead=2),
        Term(f"ns(t, df={knots})", ("t",), sparse=knots, nonzero=4, looks_ahead=2),
        Term("hour(when) + weekday(when)", ("when",), sparse=29, nonzero=2, functions=2),
    )


def category(model: Model, *counts: int) -> Term:
    count = model.label("a", *counts)
    if count > 300 or model.chance(0.6):
        return Term("C(a)", (), sparse=count, nonzero=1)
    if count > 30 or model.chance(0.5):
        return Term("C(a) * u", ("u",), sparse=2 * count, nonzero=2)
    return Term("C(a) * C(b)", (), sparse=count * model.label("b", 3, 12), nonzero=3)


def terms(model: Model, *, streaming: bool = False, small: bool = False) -> None:
    numbers(model, *((1, 3, 10) if small else (1, 3, 3, 10, 10, 30, 100, 300)))
    if model.chance(0.4):
        term = basis(model)
        if not (streaming and term.looks_ahead) and not (small and term.series + term.sparse > 50):
            model.shape.terms.append(term)
    if model.chance(0.4):
        model.shape.terms.append(category(model, *((4, 30) if small else (4, 30, 300, 3000))))
    if model.chance(0.2):
        model.options["weights"] = "w"
        model.columns.append("w")
    if model.chance(0.2):
        model.options["where"] = "u > 0.2"
        model.columns.append("u")


def effects(model: Model, probability: float, *counts: int) -> None:
    if model.chance(probability):
        names = ["firm", "season", "town"][: model.pick(1, 1, 2, 2, 3)]
        choices = {"firm": counts or (100, 3000, 100_000), "season": (20, 200), "town": (10, 2000)}
        model.shape.absorbed = [model.label(name, *choices[name]) for name in names]
        model.after_terms += " | " + " + ".join(names)


def errors(model: Model, *kinds: str) -> None:
    kind, shape = model.pick(*kinds), model.shape
    if kind == "HC3" and shape.absorbed[1:]:
        kind = "HC1"
    if kind.startswith("HC"):
        model.options["se"] = shape.se = kind
    elif kind == "HAC":
        shape.clusters, shape.lags = (
            [model.label("period", 100, 10_000, 300_000)],
            model.pick(4, 40),
        )
        model.options |= {"time": "period", "lags": shape.lags}
    elif kind != "classical":
        names = ["firm", "season"][: 1 + (kind == "two-way")]
        shape.clusters = [
            model.label(name, *((50, 3000, 100_000) if name == "firm" else (20, 200)))
            for name in names
        ]
        model.options["cluster"] = names


ANY_ERRORS = ("classical", "classical", "classical", "HC1", "HC3", "clustered", "two-way", "HAC")


def groups(model: Model) -> None:
    model.shape.groups = model.label("g", 10, 300, 3000, 100_000)
    model.options["by"] = "g"


def family(model: Model) -> None:
    model.options["family"] = model.shape.family = model.pick("binomial", "poisson", "gamma")


def smooths(model: Model) -> None:
    numbers(model, 1, 3, 10)
    k, side = model.pick(20, 20, 200), model.pick(8, 25)
    curves = [Term(f"s({x}, k={k})", (x,), sparse=k, nonzero=4) for x in "tuw"]
    surface = Term(f"te(t, u, k={side})", ("t", "u"), sparse=side**2, nonzero=16)
    chosen = model.pick(curves[:1], curves, [surface], [])
    chosen = chosen or [Term("s(t):C(a)", ("t",), sparse=20 * model.label("a", 3, 30), nonzero=4)]
    model.shape.terms += [term._replace(smooth=True, looks_ahead=1) for term in chosen]


def penalty(model: Model) -> None:
    model.options["penalty"] = model.pick("gramfit.Ridge(0.01)", "gramfit.Lasso(0.01)")
    model.shape.penalised = True


def any_fit(model: Model) -> str:
    """Draws a model, and names the function that fits it."""
    kind = model.pick(
        "linear",
        "linear",
        "linear",
        "generalised",
        "instruments",
        "smooth",
        "penalised",
        "groups",
        "groups",
        "responses",
    )
    if kind == "smooth":
        smooths(model)
        effects(model, 0.2)
        if model.chance(0.3):
            family(model)
        return "fit"
    terms(model, small=kind == "groups")
    if kind == "instruments":
        model.shape.terms.append(Term("[I(x0 + w) ~ z + I(z**2)]", ("z", "w"), dense=3))
    if kind == "groups":
        groups(model)
        effects(model, 0.25, 5, 100)
    elif kind != "penalised":
        effects(model, 0.4)
    if kind == "penalised":
        penalty(model)
    else:
        errors(model, *ANY_ERRORS)
    if kind == "generalised":
        family(model)
    if kind == "responses":
        model.shape.responses = model.pick(2, 10, 100)
    return "fit_many" if kind in ("groups", "responses") else "fit"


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
    new, solve = f"gramfit.Accumulator({model.arguments()})", f".solve{'_many' * grouped}().se"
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


def on_new_rows(model: Model) -> Call:
    function, shape = any_fit(model), model.shape
    shape.responses = 1
    function = function if shape.groups > 1 else "fit"
    set_up = f"fit = gramfit.{function}({model.arguments('rows')})\nfit.se"
    ways = ["predict", "score", "predict_to", "save_model"]
    way = model.pick(
        *ways,
        *["interval"] * (shape.groups == 1 and not shape.penalised and not shape.absorbed[1:]),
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
    text = "fit.score(source)" if way == "score" else "fit.predict(source, unseen='nan')"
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
    on_new_rows: 4,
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
    reading = len(columns) * NOMINAL.write * (10 if source in ("rows.csv", "rows.json") else 0.5)
    least = max(
        LEAST_ROWS_TO_A_COEFFICIENT * shape.size * shape.groups,
        3 * sum(shape.absorbed) * shape.groups * (5 if shape.family else 1),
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
