import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.availability import require

pytest_plugins = ["tests.engines"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config):
    """The whole suite runs on a few processes, unless `-n` says otherwise; chosen tests, on one."""
    is_whole = config.args_source is pytest.Config.ArgsSource.TESTPATHS
    is_worker = hasattr(config, "workerinput")
    if is_whole and not is_worker and config.option.numprocesses is None:
        config.option.numprocesses, config.option.maxprocesses = "auto", 4
        config.option.dist = "loadfile"
        config.option.benchmark_disable = True
    return (yield)


@pytest.fixture(scope="session")
def data_folder():
    """Where the third-party data sets (nist/, parquet/, real/) are, if present: none is shipped."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    return Path(os.environ.get("GRAMFIT_TEST_DATA", default)).resolve()


@pytest.fixture(scope="session")
def reference_data(data_folder):
    reason = "the reference data sets are absent; set GRAMFIT_TEST_DATA to their folder"
    require(data_folder.is_dir(), reason)
    return data_folder
