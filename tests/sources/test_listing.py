import gzip
import os

import pyarrow as pa
import pyarrow.feather as feather
import pytest

import gramfit
from gramfit.base.kinds import Kind
from gramfit.errors import SourceError
from gramfit.sources import Request, open_source


@pytest.fixture
def tree(write, tmp_path):
    names = ["a.parquet", "b.parquet", "sub/c.parquet", "sub/deep/000000_0", "odd[1]/e.parquet"]
    for value, name in enumerate(names):
        write(name, {"x": [value]})
    for name in ["_temporary/z.parquet", ".hidden.parquet", "sub/part.parquet.tmp"]:
        write(name, {"x": [99]})
    (tmp_path / "_SUCCESS").touch()
    return tmp_path


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("", [0, 1, 4, 2, 3]),
        ("sub/", [2, 3]),
        ("*.parquet", [0, 1]),
        ("[b-z].parque?", [1]),
        ("*/c.parquet", [2]),
        ("s*", [2, 3]),
        ("**/*.parquet", [0, 1, 4, 2]),
        ("odd[1]", [4]),
        ("odd[1]/*.parquet", [4]),
        ("sub/../a.parquet", [0]),
        ("_temporary", [99]),
        (".hidden.parquet", [99]),
    ],
)
def test_folders_and_patterns_give_their_visible_files_in_order(tree, read, pattern, expected):
    assert read(f"{tree}/{pattern}", "x") == expected


def test_relative_paths_uris_and_iterators_of_paths_name_the_same_files(tree, read, monkeypatch):
    monkeypatch.chdir(tree)
    assert read("*.parquet", "x") == read(sorted(tree.glob("?.parquet")), "x") == [0, 1]
    assert read(tree.glob("a.*"), "x") == read((tree / "a.parquet").as_uri(), "x") == [0]


def test_a_list_keeps_its_order_and_counts_a_file_once(tree, read):
    (tree / "link.parquet").symlink_to(tree / "a.parquet")
    (tree / "sub" / "loop").symlink_to(tree)
    assert read([tree / "b.parquet", f"{tree}/*.parquet", tree], "x") == [1, 0, 4, 2, 3]


@pytest.mark.parametrize(
    ("name", "message"), [("nothing.parquet", "no file or folder"), ("*.csv", "No data file")]
)
def test_a_path_that_gives_no_file_is_an_error_even_in_a_list(tree, name, message):
    with pytest.raises(SourceError, match=message):
        open_source([tree / "a.parquet", tree / name])


def test_a_broken_link_or_a_pipe_in_a_folder_is_not_passed_over(tree):
    (tree / "sub" / "gone.parquet").symlink_to(tree / "nowhere")
    with pytest.raises(SourceError, match=r"gone\.parquet"):
        open_source(tree / "sub")
    os.mkfifo(tree / "odd[1]" / "pipe")
    with pytest.raises(SourceError, match="standard input"):
        open_source(tree / "odd[1]")


@pytest.mark.parametrize("source", ["", [], iter([]), 3, None, b"a.parquet", [[1, 2]]])
def test_what_is_no_source_is_refused(source):
    with pytest.raises(SourceError):
        open_source(source)


@pytest.mark.parametrize(
    ("marker", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/v1.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
@pytest.mark.parametrize(
    "way_in", ["", "t", "t/data/k=1", "t/**/*.parquet", "t/data/k=1/a.parquet"]
)
def test_table_formats_are_refused_however_they_are_reached(write, tmp_path, marker, name, way_in):
    write("t/data/k=1/a.parquet", {"x": [1]})
    (tmp_path / "t" / marker).parent.mkdir()
    (tmp_path / "t" / marker).write_text("{}")
    with pytest.raises(SourceError, match=rf"{name} table.*deleted.*(arrow|Spark)"):
        open_source(tmp_path / way_in)


def test_formats_and_tables_mix_in_one_list(write, read, tmp_path):
    write("a.parquet", {"x": [1]})
    feather.write_feather(pa.table({"y": [0], "x": [2]}), tmp_path / "b.feather")
    with pa.ipc.new_stream(tmp_path / "c.arrows", pa.schema({"x": pa.int64()})) as stream:
        stream.write(pa.table({"x": [3]}))
    (tmp_path / "d.csv.gz").write_bytes(gzip.compress(b"x,y\n4,0\n"))
    sources = [{"x": [0]}, tmp_path, pa.table({"x": [5]})]
    assert read(sources, "x", kinds={"x": Kind.NUMBER}) == [0, 1, 2, 3, 4, 5]


def test_feather_gives_the_requested_columns_in_order(read, tmp_path):
    columns = {"a": list(range(70_000)), "unused": [0] * 70_000, "g": ["u", "v"] * 35_000}
    feather.write_feather(pa.table(columns), tmp_path / "a.arrow", chunksize=999)
    assert read(tmp_path, "g", "a") == {"g": columns["g"], "a": columns["a"]}
    os.truncate(tmp_path / "a.arrow", 5_000)
    with pytest.raises(SourceError, match=r"Cannot read .*a\.arrow"):
        open_source(tmp_path).schema(Request(()))


@pytest.mark.parametrize("pattern", ["month=0[^1]", "month=0[!1]", "**/month=0[^1]/*"])
def test_a_pattern_negates_as_a_shell_does(write, read, tmp_path, pattern):
    for month in (1, 2, 3):
        write(f"month=0{month}/a.parquet", {"x": [month]})
    assert read(tmp_path / pattern, "x") == [2, 3]


@pytest.mark.parametrize("name", ["a.dat", "a.DATA"])
def test_a_file_named_as_data_may_be_text_or_parquet(write, read, name):
    path = write(name, {"x": [1], "y": [2]})
    assert read(path, "y") == [2]
    path.write_text("x\ty\n3\t4\n")
    assert read(path, "y") == [4]


def test_a_column_that_only_later_files_have_is_an_error_that_names_a_file(write, tmp_path):
    write("year=1/a.parquet", {"y": [7]})
    write("year=2/a.parquet", {"x": [0, 1, 2, 3], "y": [1, 3, 2, 5]})
    with pytest.raises(SourceError, match=r"no column 'x' in .*year=1/a\.parquet"):
        gramfit.fit("y ~ x", tmp_path)
    assert gramfit.fit("y ~ x", tmp_path, where="year > 1").coef == pytest.approx([1.1, 1.1])
