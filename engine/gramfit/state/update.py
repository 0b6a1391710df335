"""The report of one update."""

from __future__ import annotations

import operator
from typing import NamedTuple

from gramfit.base.phrases import count_of
from gramfit.state.ledger import ID_PREFIX
from gramfit.sums.folds import Folds


class Update(NamedTuple):
    """What one update did. Files are given by path, and other data as `id=...`."""

    n: int = 0
    dropped: int = 0
    read: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()  # Counted before.
    replaced: tuple[str, ...] = ()  # Rewritten, so that their old sums were taken out.
    removed: tuple[str, ...] = ()  # Vanished, and taken out under deleted="remove".

    @staticmethod
    def of(added: Folds, read: tuple[str, ...] = ()) -> Update:
        n = dropped = 0
        for fold in added:
            n, dropped = n + fold.n, dropped + fold.dropped
        return Update(n, dropped, read)

    def plus(self, other: Update) -> Update:
        return Update(*map(operator.add, self, other))

    def __str__(self) -> str:
        said = f"Added {count_of(self.n, 'row')}"
        said += f" from {_listed(self.read)}" if self.read else ""
        said += f"; left out {count_of(self.dropped, 'row')}" if self.dropped else ""
        said += f"; replaced {_listed(self.replaced)}" if self.replaced else ""
        said += f"; removed {_listed(self.removed)}" if self.removed else ""
        said += f"; skipped {_listed(self.skipped)}, already counted" if self.skipped else ""
        return f"{said}."

    def __repr__(self) -> str:
        return f"<Update: {self}>"


def _listed(keys: tuple[str, ...]) -> str:
    return repr(keys[0]) if keys[0].startswith(ID_PREFIX) else count_of(len(keys), "file")
