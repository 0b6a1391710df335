"""A random model and its options, with the shape of the work that they need."""

import math
import random
from dataclasses import dataclass, field

from benchmarks.cliffs import inputs
from benchmarks.cliffs.work import Shape, Term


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
        return ["y", *(f"y{index}" for index in range(self.shape.responses - 1))]

    @property
    def formula(self) -> str:
        """As Python, in which a long sum of regressors is abbreviated."""
        terms = " + ".join(term.text for term in self.shape.terms if term.text)
        more = f" + {{numbered({len(self.responses) - 1}, 'y')}}" * bool(self.responses[1:])
        text = f"y{more} ~ {terms or 1}{self.after_terms}"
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
    periods = [round(0.5 * 1.37**index, 3) for index in range(degree)]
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
        Term(
            "C(trunc(when, 'week')) + year(when):u",
            ("when", "u"),
            sparse=146,
            nonzero=2,
            functions=2,
        ),
        Term("scale(t) + offset(log(w))", ("t", "w"), dense=1, functions=1, looks_ahead=1),
        Term("(t + u + w)**3", ("t", "u", "w"), dense=7),
        Term(f"harmonics(t, periods={periods})", ("t",), dense=2 * degree, functions=2 * degree),
        Term(f"fourier(t, u, 3, period=[{inputs.DAYS}, 1])", ("t", "u"), series=48, functions=4),
        Term("bs(t, df=8) * bs(u, df=8)", ("t", "u"), sparse=80, nonzero=16, looks_ahead=2),
    )


def category(model: Model, *counts: int) -> Term:
    count = model.label("a", *counts)
    if count > 300 or model.chance(0.6):
        return Term("C(a)", (), sparse=count, nonzero=1)
    if count > 30 or model.chance(0.5):
        return Term("C(a) * u", ("u",), sparse=2 * count, nonzero=2)
    return Term("C(a) * C(b)", (), sparse=count * model.label("b", 3, 12), nonzero=3)


def terms(model: Model, *, streaming: bool = False, small: bool = False) -> None:
    model.shape.streaming = streaming
    numbers(model, *((1, 3, 10) if small else (1, 3, 3, 10, 10, 30, 100, 300)))
    if model.chance(0.4):
        term = basis(model)
        if not (streaming and term.looks_ahead) and not (small and term.series + term.sparse > 50):
            model.shape.terms.append(term)
    if model.chance(0.4):
        model.shape.terms.append(category(model, *((4, 30) if small else (4, 30, 300, 3000))))
    if model.chance(0.2):
        model.options["weights"] = "w"
        model.options["weight_kind"] = model.pick("precision", "precision", "absolute")
        model.columns.append("w")
    if model.chance(0.2):
        model.options["where"] = "u > 0.2"
        model.columns.append("u")


def effects(model: Model, probability: float, *counts: int) -> None:
    if model.chance(probability):
        names = ["firm", "season", "town"][: model.pick(1, 1, 2, 2, 3)]
        choices = {
            "firm": counts or (100, 3000, 100_000, 500_000),
            "season": (20, 200),
            "town": (10, 2000),
        }
        model.shape.absorbed = [model.label(name, *choices[name]) for name in names]
        if model.chance(0.15):
            model.shape.slopes = model.levels["firm"]
            model.columns.append("u")
            names[0] = "firm[u]"
        elif names[2:] and model.chance(0.3):
            names[1:], model.shape.absorbed[1:] = (
                ["season:town"],
                [math.prod(model.shape.absorbed[1:])],
            )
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
        if model.chance(0.3):
            del model.options["lags"]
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
    model.options.pop("weight_kind", None)
    model.options["family"] = model.shape.family = model.pick("binomial", "poisson", "gamma")


def smooths(model: Model) -> None:
    numbers(model, 1, 3, 10)
    k, side = model.pick(20, 20, 200), model.pick(8, 25)
    curves = [Term(f"s({x}, k={k})", (x,), sparse=k, nonzero=4) for x in "tuw"]
    surface = Term(f"te(t, u, k={side})", ("t", "u"), sparse=side**2, nonzero=16)
    cycle = Term(f"s(t, k={k}, period=365.25)", ("t",), sparse=k, nonzero=4)
    chosen = model.pick(curves[:1], curves, [surface], [cycle], [])
    chosen = chosen or [Term("s(t):C(a)", ("t",), sparse=20 * model.label("a", 3, 30), nonzero=4)]
    model.shape.terms += [term._replace(smooth=True, looks_ahead=1) for term in chosen]


def penalty(model: Model) -> None:
    model.options["penalty"] = model.pick("gramfit.Ridge(0.01)", "gramfit.Lasso(0.01)")
    model.shape.penalised = True


def any_fit(model: Model) -> str:
    """Draws a model, and names the function that fits it."""
    kind = model.pick(*["linear"] * 4, "generalised", "instruments", "smooth", "penalised")
    grouped = kind != "generalised" and model.chance(0.25)
    if kind == "smooth":
        smooths(model)
    else:
        terms(model, small=grouped)
    if kind == "instruments":
        model.shape.terms.append(Term("[I(x0 + w) ~ z + I(z**2)]", ("z", "w"), dense=3))
    if grouped:
        groups(model)
    if kind == "penalised":
        penalty(model)
    elif grouped:
        effects(model, 0.25, 5, 100)
    else:
        effects(model, 0.2 if kind == "smooth" else 0.4)
    if kind not in ("smooth", "penalised"):
        errors(model, *ANY_ERRORS)
    if kind == "generalised" or (kind == "smooth" and not grouped and model.chance(0.3)):
        family(model)
    if kind == "linear" and model.chance(0.2):
        model.shape.responses = model.pick(2, 10, 100)
    return "fit_many" if grouped or model.shape.responses > 1 else "fit"
