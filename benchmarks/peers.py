"""The table of peers."""

from typing import NamedTuple

from benchmarks.contestants import (
    aggregates,
    by_hand,
    commands,
    fixed_effects,
    libraries,
    ours,
    periods,
    referee,
    smoothing,
)
from benchmarks.problem import Prepare


class Peer(NamedTuple):
    prepare: Prepare
    slow: bool = False  # Takes turns with gramfit alone, after a warm-up on few rows.
    spawns: bool = False  # Works in a further process, whose memory counts too.


REFEREE = "referee"  # Where it takes part, its answer is the truth.

PEERS = {
    "decode": Peer(by_hand.decode),
    "csv-parse": Peer(by_hand.parse_csv),
    "read-write": Peer(by_hand.read_and_write),
    "listing": Peer(by_hand.list_folder),
    "numpy-plain": Peer(by_hand.plain_numpy),
    "numpy-tuned": Peer(by_hand.tuned_numpy),
    "numpy-once": Peer(by_hand.tuned_numpy, slow=True),
    "numpy-partition": Peer(by_hand.tuned_numpy_on_partition),
    "numpy-lstsq": Peer(libraries.lstsq_of_the_states),
    "finufft": Peer(by_hand.finufft_sums),
    "finufft-toeplitz": Peer(periods.finufft_series),
    "nifty-ls": Peer(periods.nifty_search),
    "shuffled": Peer(periods.series),
    "polars": Peer(aggregates.polars_sums),
    "duckdb": Peer(aggregates.duckdb_sums),
    "onedal": Peer(libraries.onedal_in_memory),
    "onedal-stream": Peer(libraries.onedal_from_file, slow=True),
    "onedal-update": Peer(libraries.onedal_updates),
    "sklearn": Peer(libraries.sklearn_in_memory, slow=True),
    "sklearn-file": Peer(libraries.sklearn_from_file, slow=True),
    "sklearn-lasso": Peer(libraries.sklearn_lasso, slow=True),
    "pyfixest": Peer(fixed_effects.pyfixest, slow=True),
    "pyfixest-lsmr": Peer(fixed_effects.pyfixest_lsmr),
    "fereg": Peer(fixed_effects.fereg, slow=True),
    "fixest": Peer(fixed_effects.fixest, slow=True, spawns=True),
    "hdfe-stream": Peer(fixed_effects.hdfe_stream, slow=True),
    "hdfe-stream-amg": Peer(fixed_effects.hdfe_stream_multigrid, slow=True),
    "glum": Peer(libraries.glum_from_file, slow=True),
    "bam": Peer(smoothing.bam, slow=True, spawns=True),
    "scipy-sparse": Peer(smoothing.scipy_surface),
    "absorbed": Peer(ours.fit_absorbed),
    "mllib": Peer(libraries.mllib),
    "statsmodels": Peer(commands.statsmodels_script),
    "statsmodels-ols": Peer(libraries.statsmodels_from_file),
    "whole-lake": Peer(ours.fit_unfiltered),
    REFEREE: Peer(referee.surface, slow=True),
}
