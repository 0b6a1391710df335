import pytest

from gramfit import cluster_sums
from tests.inference.sandwiches import panel


@pytest.fixture
def data():
    return panel()


@pytest.fixture(params=["from sums", "second pass"])
def either_route(request, monkeypatch):
    """Runs a test on both ways to clustered errors."""
    if request.param == "second pass":
        monkeypatch.setattr(cluster_sums, "MOST_BYTES", 0)
