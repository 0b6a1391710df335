"""The one ordered, bounded map, whether threads, an executor or a cluster do the work."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

T = TypeVar("T")
F = TypeVar("F")


def submit_ahead(
    submit: Callable[[T], F],
    items: Iterable[T],
    window: int,
    cancel: Callable[[F], object] = lambda future: None,
) -> Generator[F, None, None]:
    """Each item's future, in order, with the next `window - 1` submitted already.

    An error in making an item comes after the futures before it, so that the earliest is met first.
    Closing the generator cancels the futures that it has not given.
    """
    pending: deque[F] = deque()
    failure = None
    try:
        try:
            for future in map(submit, items):
                pending.append(future)
                if len(pending) == window:
                    yield pending.popleft()
        except Exception as error:
            failure = error
        while pending:
            yield pending.popleft()
        if failure:
            raise failure
    finally:
        for future in pending:
            cancel(future)
