"""Files as R, NumPy, Spark and people write them."""

import io
import json

import numpy as np
import pytest

import gramfit
from gramfit.base.kinds import Kind
from gramfit.cli import run
from gramfit.errors import DataError, SourceError

XY = {"x": [0, 1, 2, 3], "y": [1, 3, 2, 5]}
PAIRS = list(zip(*XY.values(), strict=True))


def lines(form):
    return "".join(form.format(x=x, y=y, n=x + 1) + "\n" for x, y in PAIRS)


def saved(**options):
    np.savetxt(stream := io.StringIO(), PAIRS, **options)
    return stream.getvalue()


FORMS = {
    "aligned": ("   x     y\n" + lines("{x:4}{y:6}  "), {}),
    "aligned, told": ("   x     y\n" + lines("{x:4}{y:6}"), {"delimiter": "space"}),
    "aligned by tabs too": ("x  y\n" + lines("{x}\t\t {y}"), {}),
    "aligned below a title": ("Survey of x and y\n\nx  y\n" + lines("{x}  {y}"), {}),
    "aligned with quotes": ("g x y\n" + lines('"a,  b"  {x} {y}'), {}),
    "savetxt": (saved(), {"names": ["x", "y"]}),
    "savetxt with commas": (saved(delimiter=",", header="a1,b1"), {"names": "x,y"}),
    "savetxt with a header": (saved(header="x y", footer="end 1"), {}),
    "no header, decimal commas": (lines("{x},0\t{y}"), {"names": "x,y"}),
    "no header, a column unnamed": (lines("a;{x};{y}"), {"names": ",X,y"}),
    "write.table": ('"x" "y"\n' + lines('"{n}" {x} {y}'), {}),
    "write.table with commas": ('"x","y"\n' + lines('"{n}",{x},{y}'), {}),
    "write.table without quotes": ("x\ty\n" + lines("gene{n}\t{x}\t{y}"), {}),
    "comments": ("x,y\n" + lines("{x},{y}\n# checked, twice\n#run 2"), {}),
    "aligned comments": ("x y\n" + lines("{x} {y}\n# run"), {}),
    "labels with #": ("g,x,y\n" + lines("#ff000{n},{x},{y}"), {}),
    "a space before a quote": ("x, y, g\n" + lines('{x}, {y}, "a, b"'), {}),
}


@pytest.mark.parametrize(("text", "options"), FORMS.values(), ids=FORMS)
def test_an_ordinary_form_gives_the_clean_rows(read, text, options):
    assert read(text, "x y", **options) == XY


def test_one_space_as_the_given_delimiter_keeps_empty_cells(read):
    assert read("x g y\n1  2\n3 a 4\n", "y", delimiter="space") == {"y": [2, 4]}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (saved(), {}, "no header.*names="),
        (saved(), {"names": "x,y,z"}, "line 1.* 3 cells.* has 2"),
        ("x,y\n1,2,5\n2,3,5\n", {}, "line 2.* 2 cells.* has 3"),
        ("x  g  y\n1  a  2\n3     4\n5  b  6\n", {}, "line 3.* 3 cells.* has 2"),
        ("x,y\n", {"names": "x,y"}, "begins with a header"),
    ],
)
def test_cells_that_may_be_under_another_name_are_refused(read, text, options, message):
    with pytest.raises(SourceError, match=message):
        read(text, "x y", **options)


@pytest.mark.parametrize("delimiter", "\t,")
@pytest.mark.parametrize("closing", [11, 60])
def test_two_stray_quotes_swallow_no_rows(read, small_blocks, delimiter, closing):
    names = {10: '"Big pipe', closing: 'pipe 5"'}
    text = "g,x,y\n" + "".join(f"{names.get(i, 'p')},{i},{2 * i}\n" for i in range(100))
    text = text.replace(",", delimiter)
    with pytest.raises(SourceError, match=r"line 12.*quote=''"):
        read(text, "x")
    assert read(text, "x", quote="") == {"x": list(range(100))}


def test_backslashes_escape_quotes_in_any_block(read, small_blocks):
    labels = ["plain"] * 100 + ['12" pan', 'say "a", b', '12"', '", b', "C:\\d"] * 100
    cells = [json.dumps(label) if '"' in label else label for label in labels]
    text = "g,y\n" + "".join(f"{cell},1\n" for cell in cells)
    assert read(text, "g", {"g": Kind.LABEL}) == {"g": labels}


def test_a_backslash_before_a_closing_quote_is_text(read):
    assert read('g,h\n"C:\\","a"\n', "g h") == {"g": ["C:\\"], "h": ["a"]}


@pytest.mark.parametrize("first", ["", '{"y": 9}\n'], ids=["empty", "a key always null"])
@pytest.mark.parametrize("name", ["part-00000.json", "part-00002.json"])
def test_a_part_may_lack_rows_or_keys(tmp_path, first, name):
    (tmp_path / name).write_text(first)
    (tmp_path / "part-00001.json").write_text(lines('{{"x": {x}, "y": {y}}}'))
    fit = gramfit.fit("y ~ x", tmp_path)
    assert (fit.n, fit["x"]) == (4, pytest.approx(1.1))


def test_a_key_may_change_its_case_within_a_file(read, small_blocks):
    text = '{"fee": 1}\n' * 200 + '{"Fee": 2}\n' * 200
    assert read(text, "fee", name="a.jsonl") == {"fee": [1] * 200 + [2] * 200}


@pytest.mark.parametrize(
    "first", ["1;2\n" * 500, "1;2\n" * 500 + "0.5;2\n"], ids=["whole", "point"]
)
def test_a_guessed_point_settles_no_later_cell_between_semicolons(read, small_blocks, first):
    with pytest.raises(DataError, match=r"1\.500.*decimal=.*thousands="):
        read(f"x;y\n{first}1.500;2\n", "x")
    assert read("x;y\n" + "1;2\n" * 500 + "1.500;2\n", "x", thousands=".")["x"][-1] == 1500


def test_decimal_commas_elsewhere_keep_a_later_point_from_being_decimal(read, small_blocks):
    with pytest.raises(DataError, match=r"1\.500.*thousands="):
        read("x\ty\n" + "1\t2,5\n" * 500 + "1.500\t2,5\n", "x")


@pytest.mark.parametrize("name", ["a.dat", "a.data"])
def test_names_come_from_the_command_line(tmp_path, capsys, name):
    (tmp_path / name).write_text(saved())
    assert run(["fit", "y ~ x", str(tmp_path / name), "--csv", "names=x,y", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["coef"] == pytest.approx([1.1, 1.1])
