"""Seeded workloads for the benchmarks. `python -m datasets --help` says how to write them."""

from datasets.workloads import WORKLOADS, ensure, scale_for_size

__all__ = ["WORKLOADS", "ensure", "scale_for_size"]
