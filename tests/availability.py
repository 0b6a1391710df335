import os

import pytest


def require(present, reason):
    """Skip the test for lack of something, or fail it where every test must run."""
    if not present:
        (pytest.fail if os.environ.get("GRAMFIT_REQUIRE_ALL_TESTS") else pytest.skip)(reason)
