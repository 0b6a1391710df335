"""Seeded workloads for the benchmarks. `python -m datasets --help` says how to write them."""

from datasets.third_party import UnavailableError, reference_data
from datasets.workloads import WORKLOADS, ensure, scale_for_size

__all__ = ["WORKLOADS", "UnavailableError", "ensure", "reference_data", "scale_for_size"]
