import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gramfit.formula import parse_expression
from gramfit.sources import Request, open_source

# Before any S3 client exists, or it would look for a cloud's metadata service.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture
def write(tmp_path):
    """Write columns as Parquet to a path below the test's folder."""

    def write(name, columns, **options):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), path, **options)
        return path

    return write


@pytest.fixture(scope="session")
def read():
    """The values of some columns, checking on the way what every batch promises."""

    def read(source, *columns, where=None, kinds=None, **options):
        request = Request(columns, kinds or {}, where and parse_expression(where))
        values = {name: [] for name in columns}
        for piece in open_source(source, **options).pieces(request):
            for batch in piece.batches():
                assert batch.data.schema.names == list(columns)
                assert batch.data.num_rows > 0
                for name in columns:
                    values[name] += batch.data[name].to_pylist()
        return values[columns[0]] if len(columns) == 1 else values

    return read
