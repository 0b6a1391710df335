"""Drawing a whole fitting problem from a seed: stored columns, their exact values, and a model."""

import itertools
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pyarrow as pa

from tests.trust.factors import Category, draw_factor

LARGE_EVERY = 1000  # Seeds. These cases have rows enough for the fast kernel.
_TYPES = ["f8"] * 6 + ["f4", "f2", "i8", "i4", "i1", "u2", "u8", "M8[ns]", "M8[ms]", "decimal"]


@dataclass
class Number:
    stored: np.ndarray
    exact: np.ndarray  # Floats, integers or fractions that are just what the column means.
    rounding: float  # Relative, of the storage type.

    @property
    def floats(self):
        return self.exact.astype(float)


def _pick(rng, choices):
    return choices[rng.integers(len(choices))]


def _shape(rng, cells):
    """Values near 1 in size, unless they follow the rows' order or their cell."""
    n = len(cells)
    return _pick(
        rng,
        [
            lambda: rng.normal(size=n),
            lambda: rng.normal(size=n),
            lambda: rng.lognormal(0, 2, n),
            lambda: np.sort(rng.uniform(-3, 3, n)),
            lambda: rng.choice([0.1, 0.7, 1.3, 2.9], n),
            lambda: rng.normal(size=n) + _pick(rng, [3, 1e3, 1e6]) * cells,
            lambda: rng.normal(size=n) + _pick(rng, [3, 1e3, 1e6]) * (np.arange(n) > n // 4),
        ],
    )()


def _store(rng, values, kind):
    offset = _pick(rng, [0, 0, 0, 10, 2000, -1e6, 1.7e9])
    if kind == "f8":
        stored = (values + offset) * _pick(rng, [1, 1, 1, 1e-7, 1e9])
        return Number(stored, stored, 2.0**-53)
    if kind in ("f4", "f2"):
        stored = np.clip(values + min(abs(offset), 10), -6e4, 6e4).astype(kind)
        return Number(stored, stored.astype(float), 2.0**-24)
    whole = np.round(values * 20).astype(np.int64)
    if kind == "decimal":
        cents = whole + int(offset)
        stored = pa.Array.from_buffers(pa.decimal64(18, 2), len(cents), [None, pa.py_buffer(cents)])
        return Number(stored.cast(pa.decimal128(18, 2)), cents / 100, 2.0**-53)
    if kind.startswith("M8"):
        per_second = 10**9 if "ns" in kind else 10**3
        ticks = whole * _pick(rng, [1, 1_000_003]) + 1_700_000_000 * per_second + 123
        seconds = np.array([Fraction(tick, per_second) for tick in ticks.tolist()])
        return Number(ticks.astype(kind), seconds, 0.0)
    if kind == "u8":
        stored = (whole - whole.min()).astype(kind) + _pick(rng, [0, 2**63])
    elif kind == "i8":
        stored = whole + _pick(rng, [0, 0, int(offset), -(2**60)])
    else:
        stored = np.clip(whole + 100 * (kind == "u2"), np.iinfo(kind).min, np.iinfo(kind).max)
    return Number(stored.astype(kind), stored, 0.0)


class Case:
    """`table` is what gramfit gets; `kept` marks the rows that it should fit."""

    def __init__(self, seed):
        self.seed, self.large = seed, seed % LARGE_EVERY == 0
        self.rng = rng = np.random.default_rng(seed)
        self.n = n = 70_000 if self.large else int(_pick(rng, [12, 25, 40, 40, 70, 70, 300]))
        self.categories = {name: Category(rng, name, n) for name in "gh"}
        self._draw_numbers()
        self._draw_model()
        self._draw_response()
        self._draw_rows()

    def _draw_numbers(self):
        rng, cells = self.rng, self.categories["g"].codes
        self.numbers = numbers = {
            name: _store(rng, _shape(rng, cells), _pick(rng, _TYPES))
            for name in ("abcdefk" if self.large else "abc")
        }
        a, b = numbers["a"].floats, numbers["b"].floats
        if not self.large and rng.random() < 0.25:
            near = a + a.std() * 1e-6 * rng.normal(size=self.n)
            c = _pick(rng, [a, 2 * a, a + b, near, np.full(self.n, 0.3), cells * 0.5])
            numbers["c"] = Number(c, c, 2.0**-53)

    def _draw_model(self):
        rng = self.rng
        self.intercept, self.absorbed = rng.random() < 0.75, None
        factors = [draw_factor(rng, name, x, self.large) for name, x in self.numbers.items()]
        if self.large:
            self.terms = [(factor,) for factor in factors]
        else:
            factors += self.categories.values()
            self.terms = []
            for _ in range(rng.integers(1, 4)):
                chosen = rng.permutation(len(factors))[: _pick(rng, [1, 1, 1, 2, 2, 3])]
                crossed = [factors[i] for i in chosen]
                if np.prod([factor.width for factor in crossed]) <= min(self.n / 3, 16):
                    sizes = range(1, len(crossed) + 1) if rng.random() < 0.5 else [len(crossed)]
                    self.terms += [t for k in sizes for t in itertools.combinations(crossed, k)]
            self.terms = list({frozenset(t): t for t in self.terms}.values()) or [(factors[0],)]
        g = self.categories["g"]
        if rng.random() < 0.15 and not any(g in term for term in self.terms):
            self.absorbed, self.intercept = g, True

    def formula(self, extra=()):
        terms = [":".join(factor.text for factor in term) for term in self.terms]
        text = " + ".join(["0"] * (not self.intercept) + terms + list(extra))
        return f"y ~ {text}" + (" | g" if self.absorbed else "")

    def _draw_response(self):
        rng = self.rng
        signal = self.categories["g"].codes * _pick(rng, [0, 1, 1, 1e5])
        for x in self.numbers.values():
            values = (x.exact - x.exact.min()).astype(float)
            signal = signal + rng.normal() * values / (values.std() or 1)
        noise = _pick(rng, [1, 1, 1, 1e-3, 1e-8]) * rng.normal(size=self.n)
        self.y = _store(rng, signal + noise, _pick(rng, ["f8"] * 5 + ["f4", "i8", "decimal"]))

    def _draw_rows(self):
        rng, n = self.rng, self.n
        self.options, self.kept, self.weights = {}, np.ones(n, bool), None
        stored = {name: x.stored for name, x in (self.numbers | self.categories).items()}
        stored |= {"y": self.y.stored, "u": rng.random(n), "spare": rng.normal(size=n)}
        used = {"y", *(factor.name for term in self.terms for factor in term)}
        used |= {"g"} if self.absorbed else set()
        if rng.random() < 0.45:
            light = _pick(rng, [1e-6, 1e-14]) ** (self.categories["g"].codes == rng.integers(2))
            counts, spread = rng.integers(0, 5, n), rng.lognormal(0, _pick(rng, [0.5, 5]), n)
            self.weights = stored["w"] = _pick(rng, [counts, spread, light])
            frequency = self.weights is counts and rng.random() < 0.6
            self.options |= {"weights": "w", "weight_kind": ["precision", "frequency"][frequency]}
            self.kept &= self.weights > 0
            used.add("w")
        if rng.random() < 0.3:
            self.options["where"] = _pick(rng, ["u < 0.8", "not u >= 0.8", "-1 < u < 0.8"])
            self.kept &= stored["u"] < 0.8
            used.add("u")
        columns = {name: pa.array(values) for name, values in stored.items()}
        for name, column in columns.items():
            if name != "spare" and rng.random() < 0.15:
                missing = rng.random(n) < 0.1
                blank = np.nan if column.type == pa.float64() and rng.random() < 0.5 else None
                columns[name] = _with_blanks(column, missing, blank)
                self.kept &= ~missing | (name not in used)
        self.table = pa.table(columns)


def _with_blanks(column, missing, blank):
    padded = pa.concat_arrays([column, pa.array([blank], column.type)])
    return padded.take(np.where(missing, len(column), np.arange(len(column))))
