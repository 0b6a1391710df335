"""How files are laid out: headers, delimiters, quotes, encodings and compression."""

import bz2
import csv
import gzip
import io
import lzma
import pickle
import random

import pyarrow as pa
import pytest

import gramfit
from gramfit.base.kinds import Kind
from gramfit.errors import DataError, LimitError, SourceError
from gramfit.sources.piece import Request
from gramfit.sources.standard_input import StandardInput
from gramfit.sources.text.options import format_of
from gramfit.sources.text.text_file import TextReader

EXPECTED = {"y": [i + 0.5 for i in range(300)], "g": ["é", "b c", "d"] * 100}
CLEAN = "y,g\n" + "".join(f"{y},{g}\n" for y, g in zip(*EXPECTED.values(), strict=True))
SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "padding": CLEAN.replace(",", " ,  ").replace("\n", " \n"),
    "quotes": '"' + CLEAN.rstrip().replace(",", '","').replace("\n", '"\n"') + '"',
    "padded quotes": CLEAN.replace(",", ', "').replace("\n", '"\n'),
    "empty rows": CLEAN.replace("d\n", "d\n\n,\n  \n"),
    "rows of delimiters": CLEAN + ",\n,\n",
    "title": "Sales, by year; y\n\n" + CLEAN,
    "long preamble": "key,value\n" * 40 + CLEAN,
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "commented header": "# " + CLEAN,
    "closing delimiters": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_really_saved_gives_the_clean_result(read, small_blocks, text):
    assert read(text, "y g") == EXPECTED


@pytest.mark.parametrize("names", [("y",), ("why", "gee")])
def test_the_header_is_found_from_few_or_misspelt_names(names):
    raw = ("Sales report\n\n" + SAVED["decimal commas"]).encode()
    schema = TextReader().schema(lambda: pa.BufferReader(raw), "a.csv", Request(names))
    assert schema.names == ["y", "g"]


@pytest.mark.parametrize(
    ("suffix", "compress"),
    [
        ("gz", lambda raw: gzip.compress(raw[:100]) + gzip.compress(raw[100:])),
        ("bz2", bz2.compress),
        ("xz", lzma.compress),
        ("zst", lambda raw: pa.compress(raw, "zstd", asbytes=True)),
        ("lz4", lambda raw: pa.compress(raw, "lz4", asbytes=True)),
    ],
)
def test_compressed_files_are_read_whole_or_refused(read, small_blocks, suffix, compress):
    raw, name = compress(CLEAN.encode()), f"data.CSV.{suffix}"
    assert format_of(name)
    assert not format_of(f"data.parquet.{suffix}")
    assert read(raw, "y g", name=name) == EXPECTED
    with pytest.raises(SourceError, match="cut short"):
        read(raw[:-20], "y g", name=name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_an_encoding_is_named_and_never_guessed(read, small_blocks, encoding):
    assert read(CLEAN.encode(encoding), "y g", encoding=encoding) == EXPECTED
    with pytest.raises(SourceError, match="encoding="):
        read(CLEAN.encode(encoding), "y g")


@pytest.mark.parametrize("seed", range(6))
def test_quotes_and_line_ends_in_cells_survive_block_edges(read, small_blocks, seed):
    rng = random.Random(seed)
    text = "g,y\n"
    for row in range(600):
        inner = "".join(rng.choices(['""', ",", "\n", "\r\n", "a"], k=rng.randrange(6)))
        text += rng.choice([f'"{inner}"', '5" pipe', "plain"]) + f",{row}\n"
    expected = [row[0].strip() or None for row in csv.reader(io.StringIO(text, newline=""))][1:]
    assert read(text, "g y", {"g": Kind.LABEL}) == {"g": expected, "y": list(range(600))}


def test_line_numbers_count_empty_lines_and_line_ends_in_cells(read, small_blocks):
    with pytest.raises(DataError, match="line 902:"):
        read("y,g\r\n" + '1,"a\r\nb"\r\n\r\n' * 300 + "x,c\r\n", "y")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "data.csv is empty"),
        (CLEAN + "1\n", "line 302.* 2 cells.* has 1"),
        (CLEAN + "1,a,b\n", "line 302.* has 3"),
        (CLEAN + '1,"a\n2,b\n', "line 302: a quote"),
        (CLEAN + '1,"a\n2,"b"\n', "line 302: a quote"),
        ("y,y\n1,2\n", "several columns named 'y'"),
        ("x,z\n1,2\n", "no column 'y'"),
        ("g,y\na,1\nb,2\nTotal,3\n", "line 4.*footer="),
    ],
    ids=["empty", "short", "long", "open", "swallowing", "twice", "absent", "total"],
)
def test_a_broken_file_is_refused_with_the_place(read, small_blocks, text, message):
    with pytest.raises(SourceError, match=message):
        read(text, "y")


def test_an_open_quote_cannot_fill_memory(read, small_blocks):
    with pytest.raises(LimitError, match="line 302"):
        read(CLEAN + '1,"a\n' + "2,b\n" * 5000, "y")


def test_options_settle_what_the_file_cannot(read):
    assert read("g,y\na,1\nTotal,1\n", "y", footer="1") == {"y": [1]}
    assert read("g,y\na,1\nTotal,1\n", "y", footer=0) == {"y": [1, 1]}
    assert read('g y\n"a 1\n', "g", quote="", delimiter="space") == {"g": ['"a']}


@pytest.mark.parametrize(
    "options",
    [{"sep": ";"}, {"encoding": "hex"}, {"delimiter": ";;"}, {"decimal": 1}, {"footer": -1}],
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(SourceError, match=next(iter(options))):
        TextReader(options)


def test_a_header_alone_has_empty_columns(read):
    schema = TextReader().schema(lambda: pa.BufferReader(b"y,x"), "a.csv", Request(("y",)))
    assert schema.types == [pa.null(), pa.null()]
    assert read("y,x\n", "y") == {"y": []}


def test_a_missing_value_in_a_lone_column_is_a_row(read):
    assert read('x\n1\n""\n\n2\n', "x") == {"x": [1, None, 2]}


def test_runs_are_read_on_demand_and_can_travel(small_blocks):
    stream = pa.BufferReader(CLEAN.encode() + b"1,a\n" * 5000)
    reader = pickle.loads(pickle.dumps(TextReader({"decimal": "."})))
    runs = reader.runs(lambda: stream, "a.csv", Request(()))
    first = next(runs)
    assert stream.tell() <= 2048
    rows = 0
    for run in [first, *runs]:
        for batch in pickle.loads(pickle.dumps(run))():
            assert batch.first_row == rows
            rows += batch.data.num_rows
    assert rows == 5300


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_standard_input_is_read_once(monkeypatch, small_blocks, form):
    text = CLEAN if form == "csv" else "".join(f'{{"y": {y}}}\n' for y in EXPECTED["y"])
    stdin = io.TextIOWrapper(io.BytesIO(text.encode()))
    monkeypatch.setattr("sys.stdin", stdin)
    source, request = StandardInput({"format": form}), Request(("y",))
    assert source.schema(request) == source.schema(request)
    batches = [batch for piece in source.pieces(request) for batch in piece.batches()]
    assert [y for batch in batches for y in batch.data["y"].to_pylist()] == EXPECTED["y"]
    assert not stdin.closed
    with pytest.raises(SourceError, match="only once"):
        source.pieces(request)


@pytest.mark.parametrize("quote", ["", '"'])
@pytest.mark.parametrize("label", ["Total", "All", "Gesamt"])
@pytest.mark.parametrize(
    "closing",
    ["", "# end, 2 rows\n", "Source: ERP 2024,\n", "Average,1.5\n", "\n(3 rows)\n", "a,\nb,\n"],
)
def test_a_row_of_totals_is_refused_whatever_follows_it(read, closing, label, quote):
    text = f"g,y\nAllen,1\nb,2\n{quote}{label}{quote},3\n{closing}"
    lines = len(closing.strip().splitlines())
    for footer in (None, *range(1, lines + 1)):
        with pytest.raises(SourceError, match=r"suggests a total.*footer='[1-3]'"):
            read(text, "y", footer=footer)
    for footer in (lines + 1, "total"):
        assert read(text, "y", footer=footer) == {"y": [1, 2]}


def test_the_advice_for_one_file_s_total_cuts_no_other_file(tmp_path):
    (tmp_path / "a.csv").write_text("g,y\na,1\nb,2\nTotal,3\n")
    (tmp_path / "b.csv").write_text("g,y\na,4\nTotal Wine,9\n")
    with pytest.raises(SourceError, match="Set the csv option footer='total'"):
        gramfit.fit("y ~ 1", tmp_path)
    fit = gramfit.fit("y ~ 1", tmp_path, csv={"footer": "total"})
    assert (fit.n, *fit.coef) == (4, pytest.approx(4))


@pytest.mark.parametrize("label", ["Total sales", "Total (3 rows)", '"Total 2024"', "Sum of y"])
def test_a_label_that_begins_with_total_is_refused_beside_a_sum(read, label):
    text = f"g,y\na,12\nb,4\nc,3\n{label},"
    with pytest.raises(SourceError, match=r"line 5: .*suggests a total\. Delete it"):
        read(text + "19\n", "y")
    assert read(text + "20\n", "y") == {"y": [12, 4, 3, 20]}
    with pytest.raises(SourceError, match="suggests a total"):  # Too long to add up.
        read("g,y\n" + "a,2\nb,-1\n" * 150_000 + f"{label},150000\n", "y")


@pytest.mark.parametrize("closing", ["", "Source: ERP,\n"])
@pytest.mark.parametrize(
    ("values", "total"),
    [
        ([120, 45, 301], 466),
        ([0.1, 0.2, "", 0.7, 1.05], 2.05),
        ([-310.25, 4200.5, -1000.01], 2890.24),
        ([1, 2] * 5, 15),
        ([*range(1, 200_001)], 20_000_100_000),  # In two blocks.
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_row_of_totals_is_known_by_its_numbers(read, values, total, closing):
    text = "g,y\n" + "".join(f"a,{value}\n" for value in values) + f"Yhteensä,{total}\n{closing}"
    lines = 1 + bool(closing)
    said = rf"line {len(values) + 2}: .*'y' suggests a total.*footer='{lines}'"
    with pytest.raises(SourceError, match=said):
        read(text, "y")
    assert read(text, "y", footer=lines) == {"y": [value or None for value in values]}
    assert read(text, "y", footer=0)["y"][-lines] == total


@pytest.mark.parametrize(
    "values",
    [[0, 125, 250, 375], [1, 2, 3, 4, 10], [1, *(2**k for k in range(12))], [120, 45, 301, 467]],
    ids=str,
)
def test_numbers_that_may_add_up_by_chance_are_no_total(read, values):
    assert read("y\n" + "".join(f"{value}\n" for value in values), "y") == {"y": values}


def test_a_total_that_lacks_a_value_is_left_to_be_dropped(read):
    assert read("x,y\n1,120\n2,45\n4,301\n,466\n", "x y")["x"] == [1, 2, 4, None]


@pytest.mark.parametrize("rows", ["a,1\nTotal,2\nb,3\n", "All,1\nb,2\nAll,3\n# total\n"])
def test_a_label_among_the_rows_is_no_total(read, rows):
    assert read("g,y\n" + rows, "y") == {"y": [1, 2, 3]}
