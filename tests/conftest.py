import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.availability import require

pytest_plugins = ["tests.engines"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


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
