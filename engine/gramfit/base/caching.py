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

        def __set_name__(self, owner: type, name: str) -> None:
            self.owner, self.name = owner, name

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            name, value = self.name, self.method(instance)
            if type(instance) is not self.owner and getattr(type(instance), name) is not self:
                return value  # Through super(), for an override.
            # The first value must stay, since a kernel on another thread may have its address.
            return instance.__dict__.setdefault(name, value)
