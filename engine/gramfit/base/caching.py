"""`functools.cached_property` without a lock, which gives every thread the same value.

Python 3.11 shares one lock among all of a class's objects, so threads wait for each other.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

__all__ = ["cached_property"]

if TYPE_CHECKING:
    from functools import cached_property  # noqa: TID251
else:

    class cached_property:
        def __init__(self, method: Callable[[Any], Any]) -> None:
            self.method, self.__doc__ = method, method.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            name, value = self.method.__name__, self.method(instance)
            if getattr(type(instance), name) is not self:  # Through super(), for an override.
                return value
            # The first value must stay, since a kernel on another thread may have its address.
            return vars(instance).setdefault(name, value)
