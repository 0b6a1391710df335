"""Parquet files joined end to end are refused, and whole ones with gaps in them are not."""

import inspect
from functools import partial

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gramfit.errors import SourceError


def with_duckdb(table, path):
    with duckdb.connect() as connection:
        connection.from_arrow(table).write_parquet(str(path))


def with_bloom_filters(table, path):
    if "bloom_filter_options" not in inspect.signature(pq.write_table).parameters:
        pytest.skip("This pyarrow writes no Bloom filters.")
    pq.write_table(table, path, bloom_filter_options={"x": True, "g": True})


def padded(table, path, **options):
    pq.write_table(table, path, **options)
    data = path.read_bytes()
    footer = 8 + int.from_bytes(data[-8:-4], "little")
    path.write_bytes(data[:-footer] + bytes(100_000) + data[-footer:])


WRITERS = {
    "pyarrow": pq.write_table,
    "page index": partial(pq.write_table, write_page_index=True, row_group_size=1_000),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "duckdb": with_duckdb,
    "bloom filters": with_bloom_filters,
    "padded": padded,
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("rows", [(3, 3), (5, 3), (3, 0), (3, 3, 3), (150_000, 150_000)])
def test_joined_files_are_refused_and_each_alone_is_read(tmp_path, read, writer, rows):
    path, random, contents = tmp_path / "a.parquet", np.random.default_rng(0), []
    for count in rows:
        x = random.normal(size=count)
        WRITERS[writer](pa.table({"x": x, "g": np.arange(count) % 2}), path)
        assert read(path, "x") == x.tolist()
        contents.append(path.read_bytes())
    path.write_bytes(b"".join(contents))
    with pytest.raises(SourceError, match=r"a\.parquet .* joined end to end"):
        read(path, "x")


def test_a_tiny_file_before_a_large_one_is_an_error_too(write, read):
    tiny, path = (write(f"{n}.parquet", {"x": np.arange(n) / 7}) for n in (3, 100_000))
    path.write_bytes(tiny.read_bytes() + path.read_bytes())
    with pytest.raises(SourceError, match=r"100000\.parquet"):
        read(path, "x")


def test_values_that_look_like_a_joint_are_read(tmp_path, read):
    labels = [f"PAR1PAR1{'x' * n}" for n in range(50)]
    padded(pa.table({"g": labels}), tmp_path / "a.parquet", compression="none")
    assert read(tmp_path / "a.parquet", "g") == labels


@pytest.mark.parametrize("rows", [2, 100_000])
def test_of_an_encrypted_file_only_the_plain_columns_are_read(write, read, rows):
    encryption = pytest.importorskip("pyarrow.parquet.encryption")

    class HexKeys(encryption.KmsClient):
        def wrap_key(self, key, name):
            return key.hex()

    properties = encryption.CryptoFactory(lambda _: HexKeys()).file_encryption_properties(
        encryption.KmsConnectionConfig(),
        encryption.EncryptionConfiguration("f", column_keys={"c": ["s"]}, plaintext_footer=True),
    )
    path = write(
        "a.parquet", {"x": range(rows), "s": ["a"] * rows}, encryption_properties=properties
    )
    assert read(path, "x") == list(range(rows))
    with pytest.raises(SourceError, match=r"a\.parquet.*decrypt"):
        read(path, "s")


def test_a_footer_longer_than_the_first_request_is_read(write, read):
    path = write("a.parquet", {"x": np.arange(100_000)}, row_group_size=50)
    assert pq.read_metadata(path).serialized_size > 1 << 16
    assert read(path, "x") == list(range(100_000))
