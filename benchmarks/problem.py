"""What a race asks of its contestants, and what they hand back."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

# Named results, such as "coef" with the intercept first. Contestants are compared on the names
# that they share; a floor, such as decoding alone, gives none.
Answer = Mapping[str, Any]
# An answer that takes extra work to look up is returned as a function, and called off the clock.
Run = Callable[[], Answer | Callable[[], Answer] | None]
# The columns of the design matrix, but for the intercept, from a batch's columns.
Basis = Callable[[Mapping[str, Any]], Iterable[Any]]


@dataclass(frozen=True)
class Problem:
    """One model on one workload: as a formula for gramfit, and spelt out for the peers."""

    workload: str
    formula: str = "y ~ ."
    inputs: tuple[str, ...] = ()  # Empty for every column but the response.
    basis: Basis | None = None  # None for the inputs as they are.
    same_basis: bool = True  # If not, the peers' coefficients differ, and only the RSS compares.
    factors: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # gramfit's keyword arguments.
    container: str = ""  # For data in memory: "pandas", "polars", or NumPy's order "C" or "F".

    @property
    def response(self) -> str:
        return self.formula.split("~")[0].strip()

    def numbers(self, path: Path) -> list[str]:
        """The numeric columns used, the response last."""
        inputs = self.inputs or pq.read_schema(parquet_files(path)[0]).names
        return [*(name for name in inputs if name != self.response), self.response]

    def terms(self, columns: Mapping[str, Any]) -> list[Any]:
        """The design's columns, then the response, from columns that are in `numbers` order."""
        *inputs, response = columns.values()
        return [*(self.basis(columns) if self.basis else inputs), response]

    def solve(self, gram: np.ndarray) -> Answer:
        """Solve the normal equations from the Gram matrix of [1, terms, response]."""
        coef = np.linalg.solve(gram[:-1, :-1], gram[:-1, -1])
        return {"coef": coef} if self.same_basis else {"rss": gram[-1, -1] - coef @ gram[:-1, -1]}


Prepare = Callable[[Problem, Path], Run]


def parquet_files(path: Path) -> list[Path]:
    return sorted(path.rglob("*.parquet")) if path.is_dir() else [path]
