import os
from pathlib import Path

import pytest
from hypothesis import settings

from tests.availability import require

pytest_plugins = ["tests.engines"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of third-party data sets (nist/, parquet/, real/), which is not distributed."""
    default = Path(__file__).resolve().parents[2] / "shared" / "data"
    folder = Path(os.environ.get("GRAMFIT_TEST_DATA", default))
    require(
        folder.is_dir(), "the reference data sets are absent; set GRAMFIT_TEST_DATA to their folder"
    )
    return folder
