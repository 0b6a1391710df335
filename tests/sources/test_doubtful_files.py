"""Files that could be read in two ways are read rightly, or refused with a remedy that works."""

import io

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import gramfit
from gramfit.errors import DataError, SourceError
from gramfit.sources import Request, open_source
from gramfit.sources.piece import DECIMAL_KEY
from gramfit.sources.text import blocks


@pytest.fixture
def text_file(tmp_path):
    def text_file(text, name="a.csv"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return text_file


@pytest.mark.parametrize(("cell", "mark"), [("1,5", b","), ("2.000", b"?")])
def test_only_cells_that_depend_on_the_decimal_mark_report_it(text_file, monkeypatch, cell, mark):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1024)
    monkeypatch.setattr(blocks, "SAMPLE_BYTES", 256)
    path = text_file("whole\tearly\tlate\n" + f"1\t{cell}\t1\n" * 300 + f"1\t{cell}\t{cell}\n")
    pieces = open_source(path).pieces(Request(("whole", "early", "late")))
    first, *_, last = (batch.data.schema for piece in pieces for batch in piece.batches())
    assert [(field.metadata or {}).get(DECIMAL_KEY) for field in first] == [None, mark, None]
    assert [(field.metadata or {}).get(DECIMAL_KEY) for field in last] == [None, mark, mark]


@pytest.mark.parametrize("formula", ["y ~ 1", "y ~ month", "y ~ C(month)"])
@pytest.mark.parametrize("width", [1, 2])
def test_quoted_digits_never_order_folders_of_numbers_as_text(write, tmp_path, formula, width):
    for month in range(1, 13):
        write(f"month={month:0{width}}/a.parquet", {"y": [month, 1.5, 4]})
    with pytest.raises(SourceError, match="Write 3 without quotes"):
        gramfit.fit(formula, tmp_path, where="month >= '3'")
    assert gramfit.fit(formula, tmp_path, where="month >= 3").n == 30
    if width == 2:
        assert gramfit.fit(formula, tmp_path, where="month >= '03'").n == 30


def test_a_quoted_number_does_not_turn_a_numeric_key_into_categories(write, tmp_path):
    for month in range(1, 5):
        write(f"month={month}/a.parquet", {"y": [month, 1.5]})
    with pytest.raises(SourceError, match="without quotes"):
        gramfit.fit("y ~ month", tmp_path, where="month != '3'")


def test_a_short_header_needs_row_names_that_count(text_file, read):
    assert read(text_file("x\ty\n1\t5\t6\n2\t7\t8\n"), "x") == [5, 7]
    with pytest.raises(SourceError, match="needs 2 cells"):
        read(text_file("x\ty\n1\t5\t6\n0\t7\t8\n2\t9\t1\n"), "x", "y")


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ("a,1,2\n# c,9,99\nb,3,4\n", "line 3, begins with '# '"),
        ("#1,1,2\n#2,9\n#3,3,4\n", "line 3: a row needs 3 cells"),
        ("#1\n#2,1,2\n", "line 2: a row needs 3 cells"),
    ],
)
def test_a_line_that_may_be_a_row_or_a_comment_is_refused(text_file, read, rows, complaint):
    with pytest.raises(SourceError, match=complaint):
        read(text_file("id,x,y\n" + rows), "x", "y")


@pytest.mark.parametrize("label", ["#1", "#ff0000", '"# c"'])
def test_a_label_may_begin_as_a_comment_does(text_file, read, label):
    assert read(text_file(f"id,x,y\na,1,2\n# run 2\n{label},3,4\n"), "x") == [1, 3]


@pytest.mark.parametrize("header", ["y,x", "first,second"])
@pytest.mark.parametrize("none", [None, ""])
def test_a_header_is_refused_where_names_were_given(text_file, header, none):
    state = gramfit.Accumulator("y ~ x").update(text_file("1,2\n2,4\n"), csv={"names": "x,y"})
    with pytest.raises(SourceError, match=r"begins with a header.*names=None"):
        state.update(text_file(f"{header}\n6,3\n8,4\n", "b.csv"))
    state.update(text_file("y,x\n6,3\n8,4\n", "c.csv"), csv={"names": none})
    assert (state.n, state.solve()["x"]) == (4, pytest.approx(2))


def test_labels_and_gaps_in_the_first_row_are_no_header(text_file, read):
    assert read(text_file("a,NA\nb,1\nc,2\n"), "y", csv={"names": "g,y"}) == [None, 1, 2]


@pytest.mark.parametrize("options", [None, {"delimiter": "space"}])
def test_savetxt_may_have_commas_in_its_header(tmp_path, read, options):
    np.savetxt(tmp_path / "a.txt", [[1, 2], [3, 4]], header="x, y")
    assert read(tmp_path / "a.txt", "x", "y", csv=options) == {"x": [1, 3], "y": [2, 4]}


@pytest.mark.parametrize("gaps", [("#DIV/0!", "#VALUE!", "#NAME?"), (".a", ".b", ".z")])
def test_errors_of_excel_and_gaps_of_stata_are_missing_among_numbers(text_file, gaps):
    path = text_file("y,g\n" + "".join(f"{y},{g}\n" for y, g in enumerate(["1", "2", *gaps] * 2)))
    codes, numbers = gramfit.fit("y ~ C(g)", path), gramfit.fit("y ~ g", path)
    assert (codes.n, len(codes.names)) == (4, 2)
    assert (numbers.n, numbers["g"]) == (4, pytest.approx(1))


def test_file_extensions_are_labels(text_file, read):
    assert read(text_file("y,g\n1,.c\n2,.h\n"), "g") == [".c", ".h"]


@pytest.mark.parametrize(("cell", "unit"), [("$5", r"\$"), ("5%", "%")])
def test_a_number_with_a_unit_is_not_called_a_gap(text_file, cell, unit):
    with pytest.raises(DataError, match=f"without '{unit}'") as refusal:
        gramfit.fit("y ~ x", text_file(f"x,y\n{cell},1\n{cell},2\n"))
    assert "missing" not in str(refusal.value)


def ipc_file(rows, writer):
    table = pa.table({"x": pa.array(range(rows), pa.int64())})
    table = table.append_column("g", pa.array(["a"] * rows, pa.string()).dictionary_encode())
    sink = io.BytesIO()
    if writer == "polars":
        pl.from_arrow(table).write_ipc(sink)
    else:
        options = pa.ipc.IpcWriteOptions(compression=writer)
        with pa.ipc.new_file(sink, table.schema, options=options) as file:
            file.write_table(table, max_chunksize=2)
    return sink.getvalue()


@pytest.mark.parametrize("writer", [None, "zstd", "polars"])
@pytest.mark.parametrize("rows", [(3, 3), (5, 3), (3, 0)])
def test_arrow_files_joined_end_to_end_are_refused(tmp_path, read, writer, rows):
    path = tmp_path / "a.arrow"
    for count in rows:
        path.write_bytes(ipc_file(count, writer))
        assert read(path, "x") == list(range(count))
    path.write_bytes(b"".join(ipc_file(count, writer) for count in rows))
    with pytest.raises(SourceError, match="joined end to end"):
        read(path, "x")
