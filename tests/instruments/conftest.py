import pytest
from threadpoolctl import threadpool_limits

from tests.instruments.markets import market


@pytest.fixture(scope="module", autouse=True)
def one_blas_thread():
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture
def data():
    return market()
