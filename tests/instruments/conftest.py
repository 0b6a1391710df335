import pytest

from tests.inference.conftest import one_blas_thread  # noqa: F401
from tests.instruments.markets import market


@pytest.fixture
def data():
    return market()
