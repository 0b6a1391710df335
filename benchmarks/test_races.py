"""gramfit's side of each race under pytest-benchmark, small, to compare one commit with another.

pytest benchmarks --benchmark-autosave, then later pytest benchmarks --benchmark-compare
"""

import pytest

from benchmarks.peers import REFEREE
from benchmarks.races import ON_REQUEST, RACES, SPAWNING
from benchmarks.targets import shared_digits
from datasets import UnavailableError

SCALE = 0.02
IN_PROCESS = [n for n, race in RACES.items() if race.group not in SPAWNING | ON_REQUEST]


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("workloads")


def resolved(answer):
    return (answer() if callable(answer) else answer) or {}


@pytest.mark.parametrize("name", IN_PROCESS)
def test_gramfit_gives_a_peers_answer(benchmark, folder, name):
    race = RACES[name]
    path = race.path(folder, SCALE)
    benchmark.group = race.group
    answer = resolved(benchmark.pedantic(race.ours(race.problem, path), rounds=5, warmup_rounds=1))

    _, *peers = race.contestants
    compared = []
    for peer in [REFEREE] if REFEREE in peers else peers:
        try:
            reference = resolved(race.contestants[peer].prepare(race.problem, path)())
        except (ModuleNotFoundError, UnavailableError):
            continue
        if (digits := shared_digits(answer, reference)) is not None:
            assert digits >= race.agreement, peer
            compared.append(peer)
    if not compared:
        pytest.skip("none of this race's peers is installed")
