import os
import shutil

import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest

from gramfit.errors import SourceError
from gramfit.formula import parse_expression
from gramfit.sources import File, Request, open_source

X = Request(("x",))


def parts(source, request=X):
    return [
        (os.path.basename(portion.path), part, portion.parts)
        for piece in source.pieces(request)
        for portion in piece.portions
        for part in range(portion.start, portion.stop)
    ]


@pytest.fixture(params=[0, 40], ids=["cut by row groups", "read whole"])
def lake(request, write, tmp_path):
    write("a.parquet", {"x": range(10)}, row_group_size=2)
    feather.write_feather(pa.table({"x": [10]}), tmp_path / "b.feather")
    for i in range(request.param):
        write(f"more{i:02}.parquet", {"x": [100 + i] * 10}, row_group_size=2)
    return tmp_path


def test_skipped_and_empty_parts_still_count_as_read(write, tmp_path):
    write("k=1/a.parquet", {"x": range(4)}, row_group_size=2)
    write("k=2/b.parquet", {"x": range(4)}, row_group_size=2)
    pq.ParquetWriter(tmp_path / "k=1/c.parquet", pa.schema({"x": pa.int64()})).close()
    request = Request(("x", "k"), where=parse_expression("k == 1 and x > 1"))
    assert parts(open_source(tmp_path), request) == [
        *[("a.parquet", 0, 2), ("a.parquet", 1, 2), ("c.parquet", 0, 1)],
        *[("b.parquet", 0, 2), ("b.parquet", 1, 2)],
    ]


def test_counted_parts_are_left_out(lake, read):
    counted = {str(lake / "a.parquet"): [(0, 1), (2, 4)], str(lake / "b.feather"): [(0, 1)]}
    rest = open_source(lake).without(counted)
    assert [x for x in read(rest, "x") if x < 100] == [2, 3, 8, 9]
    assert [p for p in parts(rest) if p[0] < "m"] == [("a.parquet", 1, 5), ("a.parquet", 4, 5)]
    assert [batch.first_row for batch in next(rest.pieces(X)).batches()][:2] == [2, 8]


def test_shards_share_out_every_part_once(lake, read):
    source = open_source(lake)
    shards = [source.shard(i, 3) for i in range(3)]
    assert sorted(x for shard in shards for x in read(shard, "x")) == read(source, "x")
    assert sorted(part for shard in shards for part in parts(shard)) == parts(source)
    assert all(map(parts, shards))
    with pytest.raises(SourceError, match="no shard 3 of 3"):
        source.shard(3, 3)


def test_a_shard_keeps_its_parts_when_files_arrive_or_the_folder_moves(lake, tmp_path_factory):
    before = parts(open_source(lake).shard(1, 3))
    moved = shutil.copytree(lake, tmp_path_factory.mktemp("elsewhere") / "lake")
    pq.write_table(pa.table({"x": [0]}), moved / "0.parquet")
    assert [p for p in parts(open_source(moved).shard(1, 3)) if p[0] != "0.parquet"] == before


def test_fingerprints_follow_the_content_and_stamps_the_listing(write, tmp_path):
    first = write("a.parquet", {"x": [1, 2, 3, 4]})
    os.utime(shutil.copy(first, tmp_path / "b.parquet"), (1, 1))
    write("c.parquet", {"x": [1, 3, 2, 4]})
    a, b, c = open_source(tmp_path).files
    assert a.fingerprint() == b.fingerprint() != c.fingerprint()
    assert a.stamp != b.stamp


def test_a_plain_pass_takes_no_fingerprint(lake, read, monkeypatch):
    monkeypatch.delattr(File, "fingerprint")
    assert read(lake, "x")[:11] == list(range(11))


@pytest.mark.parametrize("name", ["a.parquet", "b.feather"])
@pytest.mark.parametrize("change", [os.remove, lambda path: os.utime(path, (1, 1))])
def test_a_file_changed_after_listing_gives_neither_rows_nor_a_fingerprint(
    lake, read, name, change
):
    source = open_source(lake)
    pieces = list(source.pieces(X))
    change(lake / name)
    with pytest.raises(SourceError, match=f"{name} was changed or removed"):
        read(source, "x")
    with pytest.raises(SourceError, match=f"{name} was changed or removed"):
        [piece.portions for piece in pieces]


def test_files_that_arrive_after_listing_are_in_no_pass(write, read, tmp_path):
    write("a.parquet", {"x": [1]})
    source = open_source(tmp_path)
    write("b.parquet", {"x": [2]})
    assert read(source, "x") == [1]
    assert source.row_count() == 1
