"""Folders as Spark and Databricks leave them, laid out by hand."""

import gzip
import json

import pytest

import gramfit
from gramfit.errors import SourceError


def log_batch(folder, name, *files):
    (folder / "_spark_metadata").mkdir(exist_ok=True)
    lines = (json.dumps({"path": f"file:///moved/{file}", "action": "add"}) for file in files)
    (folder / "_spark_metadata" / name).write_text("\n".join(["v1", *lines]))


@pytest.mark.parametrize("path", ["", "k=1", "k=*/*.parquet"])
def test_a_streaming_sink_holds_the_files_in_its_log(write, read, tmp_path, path):
    for x, name in enumerate(["expired", "compacted", "replayed", "later"]):
        write(f"k=1/{name}.parquet", {"x": [x]})
    log_batch(tmp_path, "8", "k=1/expired.parquet")
    log_batch(tmp_path, "9.compact", "k=1/compacted.parquet")
    log_batch(tmp_path, "10", "k=1/later.parquet")
    log_batch(tmp_path, ".11.tmp", "k=1/replayed.parquet")
    assert read(tmp_path / path, "x") == [1, 3]


def test_a_sink_with_no_commit_or_a_damaged_log_is_refused(write, read, tmp_path):
    write("a.parquet", {"x": [1]})
    log_batch(tmp_path, "0")
    with pytest.raises(SourceError, match=r"no commit of .*a\.parquet"):
        read(tmp_path, "x")
    (tmp_path / "_spark_metadata/1").write_text('v1\n{"pa')
    with pytest.raises(SourceError, match="_spark_metadata/1 should say"):
        read(tmp_path, "x")


def test_databricks_markers_leave_out_unfinished_and_removed_files(write, read, tmp_path):
    # Overwritten, failed, live, a retried task's leftover, and one whose markers were vacuumed.
    names = [f"part-{x}-tid-{tid}-c000.parquet" for x, tid in enumerate([1, 2, 3, 3, 4])]
    for x, name in enumerate(names):
        write(f"k=1/{name}", {"x": [x]})
    for tid in (1, 2, 3):
        (tmp_path / f"k=1/_started_{tid}").touch()
    for tid, added, removed in [(1, names[:1], []), (3, names[2:3], names[:1])]:
        commit = json.dumps({"added": added, "removed": removed})
        (tmp_path / f"k=1/_committed_{tid}").write_text(commit)
    assert read(tmp_path, "x") == [2, 4]


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ ."])
@pytest.mark.parametrize(("suffix", "pack"), [("json", bytes), ("json.gz", gzip.compress)])
def test_the_first_parts_may_be_empty_or_lack_a_null_key(tmp_path, formula, suffix, pack):
    rows = [{"x": x, "y": y} for x, y in enumerate([1, 3, 2, 5])]
    for index, part in enumerate([[], [{"y": 9}], rows, [{"y": 8}], []]):
        text = "".join(json.dumps(row) + "\n" for row in part)
        (tmp_path / f"part-{index:05}.{suffix}").write_bytes(pack(text.encode()))
    assert gramfit.fit(formula, tmp_path).coef == pytest.approx([1.1, 1.1])
