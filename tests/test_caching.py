"""Kernels are given the addresses of cached arrays, so a cached value is never replaced."""

import threading
from concurrent.futures import ThreadPoolExecutor

from gramfit.base.caching import cached_property


def test_threads_that_compute_a_property_together_get_one_value():
    both = threading.Barrier(2, timeout=10)

    class Shared:
        @cached_property
        def value(self):
            both.wait()
            return []

    shared = Shared()
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(lambda _: shared.value, range(2))
    assert first is second is shared.value
