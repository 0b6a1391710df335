import pytest
from threadpoolctl import threadpool_limits

from gramfit.inference import cluster_sums
from tests.inference.sandwiches import panel


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    """The oracles' matrices are small, and BLAS threads only wait for each other on them."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture
def data():
    return panel()


@pytest.fixture(params=["from sums", "second pass"])
def either_route(request, monkeypatch):
    """Runs a test on both ways to clustered errors."""
    if request.param == "second pass":
        monkeypatch.setattr(cluster_sums, "MOST_BYTES", 0)
