import pytest

from tests.states.rows import table, write


@pytest.fixture
def days(tmp_path):
    """Four Parquet files of three row groups each in `data`, by path."""
    tables = {tmp_path / "data" / f"{day}.parquet": table(day) for day in range(4)}
    for path, rows in tables.items():
        write(path, rows, row_group_size=20)
    return tables


@pytest.fixture
def data(days):
    return next(iter(days)).parent
