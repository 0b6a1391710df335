"""Which monomials are summed, in which slots of a block, and which products each table keeps."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gramfit.base import limits
from gramfit.base.caching import cached_property
from gramfit.design import polynomials
from gramfit.design.coding import Subterm
from gramfit.design.factors import Absorbed, Discrete, Numeric, Spline
from gramfit.design.polynomials import Monomial, Polynomial
from gramfit.design.variables import (
    Decay,
    Local,
    Orthogonal,
    Phase,
    Unsummed,
    Value,
    Variable,
    Wave,
)
from gramfit.errors import LimitError
from gramfit.formula import Expression
from gramfit_kernels.arrays import Floats, Indices, Integers

Key = tuple[int, ...]
"""The labels that a table is keyed by, in increasing order."""

Blocks = dict[tuple[Discrete, ...], tuple[Monomial, ...]]
"""A basis for a model: every function of some discrete factors, times each of some monomials."""

COUNT, ABSENT = -1, -2  # Entry numbers of products that a table does not store.


@dataclass(frozen=True, slots=True)
class Weight:
    expression: Expression


Input = Value | Orthogonal | Local | Decay | Phase | Unsummed | Weight


class Entries(NamedTuple):
    """A table's products. Pairs of columns with one product, as x·x and 1·x², share an entry."""

    # Padded with repeats to a multiple of 4, unless a keyed table has just one.
    pairs: Indices  # (entries, 2) columns.
    entry: Indices  # (columns, columns) entry numbers.


class Shift(NamedTuple):
    """The sparse pattern of the map that moves the centre."""

    starts: Indices
    rows: Indices
    indices: Indices
    quotients: Indices
    binomials: Floats


def numeric_parts(subterm: Subterm) -> list[Polynomial]:
    """The products of the subterm's numeric factors, the first varying fastest."""
    numeric = [factor.columns for factor in subterm.factors if isinstance(factor, Numeric)]
    return [polynomials.product(parts) for parts in itertools.product(*reversed(numeric))]


def in_order(discretes: Iterable[Discrete]) -> tuple[Discrete, ...]:
    return tuple(sorted(discretes, key=lambda factor: (factor.label, factor.name)))


def blocks_of(subterms: Iterable[Subterm], responses: Iterable[int]) -> Blocks:
    """A basis that spans the subterms and the responses about any centre, and starts with 1.

    A category stands for its levels but the reference, whose indicator is 1 minus the others.
    """
    return _blocks_of(tuple(subterms), tuple(responses))


@lru_cache(maxsize=16)
def _blocks_of(subterms: tuple[Subterm, ...], responses: tuple[int, ...]) -> Blocks:
    blocks: dict[tuple[Discrete, ...], dict[Monomial, None]] = defaultdict(dict, {(): {(): None}})
    for subterm in subterms:
        monomials = _with_divisors(m for part in numeric_parts(subterm) for m, _ in part)
        choices = [
            ((factor,), ()) if full else ((factor,),)
            for factor, full in zip(subterm.factors, subterm.full, strict=True)
            if not isinstance(factor, Numeric)
        ]
        for chosen in itertools.product(*choices):
            blocks[in_order(itertools.chain(*chosen))].update(monomials)
        if len(blocks) > limits.COMBINATIONS:
            raise LimitError(
                f"The formula has more than {limits.COMBINATIONS} combinations of categories and "
                "splines. Use fewer of them, or fewer interactions."
            )
    blocks[()].update(dict.fromkeys(((response, 1),) for response in responses))
    return {discretes: tuple(monomials) for discretes, monomials in blocks.items()}


def local_powers(discretes: Sequence[Discrete]) -> Iterator[Monomial]:
    """The monomials in the splines' local variables, the first spline's power varying fastest."""
    splines = [factor for factor in reversed(discretes) if isinstance(factor, Spline)]
    for powers in itertools.product(*(range(spline.degree + 1) for spline in splines)):
        monomial: Monomial = ()
        for spline, power in zip(splines, powers, strict=True):
            monomial = polynomials.times(monomial, ((spline.variable, power),) * (power > 0))
        yield monomial


def _with_divisors(monomials: Iterable[Monomial]) -> dict[Monomial, None]:
    closed: dict[Monomial, None] = {(): None}
    for monomial in monomials:
        if monomial in closed:
            continue
        if polynomials.divisor_count(monomial) <= limits.SUMMED_COLUMNS:
            closed.update((divisor, None) for divisor, _, _ in polynomials.divisors(monomial))
        if monomial not in closed or len(closed) > limits.SUMMED_COLUMNS:
            raise LimitError(
                f"The formula's powers and products, with their lower-order terms, make more than "
                f"{limits.SUMMED_COLUMNS:,} columns to sum. Lower the degrees, or cross fewer."
            )
    return closed


class Layout:
    """Slot 0 is the constant and slot v + 1 is variable v; products follow, by degree.

    Those are the `count` summed columns. After them come the phases, any values that are read
    `beside` them, the weight and a zero slot.
    """

    def __init__(
        self,
        variables: tuple[Variable, ...],
        responses: tuple[int, ...],
        subterms: tuple[Subterm, ...],
        absorbed: tuple[Absorbed, ...],
        partition: set[int],
        weights: Expression | None,
        reweighted: bool = False,
        beside: tuple[Unsummed, ...] = (),
        decay: int | None = None,
    ) -> None:
        """With a `decay`, every product is also summed times that variable."""
        self.variables, self.partition = variables, tuple(sorted(partition))
        self.blocks = blocks_of(subterms, responses) | {
            in_order(factors): ((), *(((variable, 1),) for variable in slopes))
            for factors, slopes in absorbed
        }
        used = {
            discretes: [polynomials.times(m, u) for m in monomials for u in local_powers(discretes)]
            for discretes, monomials in self.blocks.items()
        }
        singles = [((number, 1),) for number in range(len(variables))]
        closed = _with_divisors(itertools.chain(singles, *used.values()))
        powered = {v + 1 for m in closed if polynomials.degree(m) > 1 for v, _ in m}
        decayed = {}
        if decay is not None:
            decayed = {
                m: polynomials.times(m, singles[decay]) for m in closed if m != singles[decay]
            }
            closed = _with_divisors([*closed, *decayed.values()])
        self.monomials = tuple(sorted(closed, key=polynomials.degree))
        self.slot = {monomial: slot for slot, monomial in enumerate(self.monomials)}
        self.count = len(self.monomials)
        self._used = {key: [self.slot[m] for m in monomials] for key, monomials in used.items()}
        self.decayed = {self.slot[m]: self.slot[product] for m, product in decayed.items()}
        """For each column that lacks the decay, the slot of their product."""

        self.inputs: dict[Input, int] = {
            variable: slot
            for slot, variable in enumerate(variables, 1)
            if not isinstance(variable, Wave | Decay)
        }
        phases = (p for wave in variables if isinstance(wave, Wave) for p, _ in wave.angle)
        unsummed: list[Input] = [*dict.fromkeys(phases), *beside]
        unsummed += [Weight(weights)] if weights else []
        self.inputs.update((source, slot) for slot, source in enumerate(unsummed, self.count))
        self.slots = self.count + len(unsummed) + (reweighted and not weights) + 1
        self.weight = self.slots - 2 if weights or reweighted else -1

        self.powered = np.zeros(self.slots, np.bool_)
        self.powered[[*powered]] = True
        self.origins = np.zeros(self.slots)
        self.frequencies = np.zeros((self.slots, 2))
        for source, slot in self.inputs.items():
            if isinstance(source, Phase):
                self.origins[slot] = source.origin
                self.frequencies[slot] = polynomials.two_words(source.frequency)

    @cached_property
    def centred(self) -> Indices:
        """The slots that are summed about a centre."""
        return np.array([s for v, s in self.inputs.items() if isinstance(v, Value)], np.int32)

    @cached_property
    def products(self) -> Integers:
        """For each product, its slot and those of two factors, as near in degree as they come.

        Products that share a factor are neighbours, so that it stays in cache.
        """
        steps = []
        for monomial in sorted(self.monomials[len(self.variables) + 1 :], key=lambda m: m[::-1]):
            first: Monomial = monomial[:-1] or ((monomial[0][0], monomial[0][1] // 2),)
            second = (
                monomial[-1:] if monomial[1:] else ((first[0][0], monomial[0][1] - first[0][1]),)
            )
            steps.append([self.slot[monomial], self.slot[first], self.slot[second]])
        return np.array(steps, np.int64).reshape(-1, 3)

    @cached_property
    def shift(self) -> Shift:
        terms = [
            (row, self.slot[kept], self.slot[rest], binomial)
            for row, monomial in enumerate(self.monomials)
            for kept, rest, binomial in polynomials.divisors(monomial)
            if all(isinstance(self.variables[v], Value) for v, _ in rest)
        ]
        rows, indices, quotients = (np.array([t[i] for t in terms], np.int32) for i in range(3))
        starts = np.searchsorted(rows, np.arange(self.count + 1)).astype(np.int32)
        return Shift(starts, rows, indices, quotients, np.array([float(t[3]) for t in terms]))

    @cached_property
    def tables(self) -> dict[Key, Entries]:
        """The dense table, the tables that pairs of blocks need, and each again by partition."""
        needs = self._needs
        return {key: self._entries(needs[key], keyed=bool(key)) for key in sorted(needs)}

    @cached_property
    def finest(self) -> Entries:
        """The entries of a table keyed by every label, from which all keyed tables follow."""
        return self._entries(
            [need for key in self._needs if key for need in self._needs[key]], True
        )

    def in_finest(self, key: Key) -> Indices:
        """Where each of a table's entries is among the finest's; below 0 if it is not."""
        left, right = self.tables[key].pairs.T
        places: Indices = self.finest.entry[left, right]
        return places

    def decayed_entries(self, key: Key) -> Indices:
        """For each of a table's entries that lacks the decay, the entry of their product."""
        pairs, entry = self.tables[key]
        slots = np.arange(self.count)
        slots[[*self.decayed]] = [*self.decayed.values()]
        return np.array(entry[pairs[:, 0], slots[pairs[:, 1]]].clip(0))

    @cached_property
    def _needs(self) -> dict[Key, list[tuple[Sequence[int], Sequence[int]]]]:
        """For each table, pairs of lists of columns whose products it keeps."""
        needs: dict[Key, list[tuple[Sequence[int], Sequence[int]]]] = defaultdict(list)
        needs[()].append((range(self.count), range(self.count)))
        for a, b in itertools.combinations_with_replacement(self._used, 2):
            labels = {factor.label for factor in a + b}
            left, right = self._used[a], self._used[b]
            pairs = [(left, right)]
            if self.decayed:
                pairs += [(x, [self.decayed[at] for at in y]) for x, y in (pairs[0], (right, left))]
            for key in (labels, labels.union(self.partition)):
                needs[tuple(sorted(key))] += pairs
        if len(needs) * self.count**2 * 4 > limits.STATE_BYTES:
            raise LimitError(
                f"{self.count:,} numeric columns beside so many categories need more than "
                f"{limits.STATE_BYTES >> 30} GiB. Use fewer of either."
            )
        return needs

    @cached_property
    def diagonal(self) -> Indices:
        """The dense table's entry for each column's sum of squares."""
        return self.tables[()].entry.diagonal().copy()

    def _entries(self, needs: list[tuple[Sequence[int], Sequence[int]]], keyed: bool) -> Entries:
        """Number the products in the order of the lower triangle's rows."""
        wanted = np.zeros((self.count, self.count), np.bool_)
        for left, right in needs:
            wanted[np.ix_(left, right)] = wanted[np.ix_(right, left)] = True
        entry = np.full(wanted.shape, ABSENT, np.int32)
        if keyed and self.weight < 0:
            wanted[0, 0], entry[0, 0] = False, COUNT
        i, j = np.nonzero(np.tril(wanted))
        first = numbers = np.arange(len(i))
        if len(self.products):
            _, found, inverse = np.unique(
                self._signatures[i] + self._signatures[j], return_index=True, return_inverse=True
            )
            first = np.sort(found)
            numbers = np.searchsorted(first, found[inverse])
        entry[i, j] = entry[j, i] = numbers
        if not (keyed and len(first) == 1):
            first = np.resize(first, len(first) + -len(first) % 4)
        return Entries(np.stack([i[first], j[first]], axis=1).astype(np.int32), entry)

    @cached_property
    def _signatures(self) -> np.typing.NDArray[np.uint64]:
        """Random words that add as the monomials multiply."""
        words = np.random.PCG64(0).random_raw(len(self.variables)).tolist()
        sums = [sum(words[v] * p for v, p in monomial) % 2**64 for monomial in self.monomials]
        return np.array(sums, np.uint64)
