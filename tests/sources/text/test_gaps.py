"""Cells that may mark a missing value or be a label, however the rows are cut."""

import random
from datetime import datetime

import pytest

import gramfit
from gramfit.base.kinds import Kind
from gramfit.errors import DataError

LABEL = {"x": Kind.LABEL}


def column(cells, header="x,n"):
    return f"{header}\n" + "".join(f"{cell},1\n" for cell in cells)


@pytest.mark.parametrize("mark", [".", "..", ":", "?", "***", "*****", " . ", "…", '"NA"'])
def test_marks_among_numbers_dates_and_codes_are_missing(read, mark):
    assert read(column([mark, mark, 1.5]), "x")["x"] == [None, None, 1.5]
    assert read(column(["2021-03-03", mark]), "x")["x"] == [datetime(2021, 3, 3), None]
    assert read(column(["007", mark, "12"]), "x", LABEL)["x"] == ["007", None, "12"]


def test_an_empty_list_of_markers_leaves_marks_unread(read):
    with pytest.raises(DataError, match=r"line 3.*'\.'"):
        read(column([1, "."]), "x", missing="")


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["female", "NA", " NA"], {}, ["female", None, None]),
        (['"ZA"', "NA", '"NA"', ' "NA"'], {}, ["ZA", None, "NA", "NA"]),
        (["'ZA'", "NA", "'NA'"], {"quote": "'"}, ["ZA", None, "NA"]),
        (['"say ""NA"""', '"NA"'], {}, ['say "NA"', "NA"]),
        (['"NA"'], {}, ["NA"]),
        (["TRUE", "NA"], {}, ["TRUE", None]),
        (["N14228", "NA"], {}, ["N14228", None]),
        (["Europe", "Asia", "USA", "NA"], {}, ["Europe", "Asia", "USA", None]),
        (["EMEA", "NA", '"NA"'], {"missing": "NA"}, ["EMEA", None, None]),
        (["EMEA", "NA", '"NA"'], {"missing": ""}, ["EMEA", "NA", "NA"]),
        (["Private", "?", "None"], {}, ["Private", "?", "None"]),
        (["*", "***"], {}, ["*", "***"]),
    ],
)
def test_markers_among_labels(read, cells, options, expected):
    assert read(column(cells), "x", LABEL, **options)["x"] == expected


def test_a_quoted_header_shows_that_a_column_of_bare_na_is_missing(read):
    assert read(column(["NA"], '"x","n"'), "x", LABEL)["x"] == [None]


def test_ratings_in_stars_are_labels_unasked(read):
    assert read(column(["*", "***"]), "x")["x"] == ["*", "***"]


@pytest.mark.parametrize(
    "cells", [["NA", "EMEA"], ["NA", '"KOREA, REP"', "ZA"], ["NA"], ["."], [".", "1", "a"]]
)
def test_a_marker_in_doubt_is_refused_with_both_remedies(read, cells):
    with pytest.raises(DataError, match=f"line 2.*missing='{cells[0]}'.*missing=''"):
        read(column(cells), "x", LABEL)


def test_the_first_rows_speak_for_a_block_of_only_gaps(read, small_blocks):
    assert read(column([7] + ["."] * 600), "x", LABEL)["x"] == ["7"] + [None] * 600
    with pytest.raises(DataError, match="missing="):
        read(column(["ZA"] + ["NA"] * 600), "x", LABEL)


@pytest.mark.parametrize("marker", ["NA", ".", "None"])
@pytest.mark.parametrize("labels", ["1 2", "a b", "ZA US", '"ZA" "US"', "ZA b c"])
def test_any_cut_into_files_gives_the_same_rows_or_a_refusal(read, small_blocks, marker, labels):
    rng = random.Random(0)
    cells = sorted(rng.choices(labels.split(), k=150)) + [marker] * 3
    cells += rng.choices([*labels.split(), marker], k=50)
    outcomes = set()
    for cut in (0, 1, 75, 150, 151, 202):
        parts = [cells[:cut], cells[cut : cut + 2], cells[cut + 2 :]]
        try:
            outcomes.add(tuple(x for part in parts for x in read(column(part), "x", LABEL)["x"]))
        except DataError as error:
            outcomes.add("missing=" in str(error))
    assert len(outcomes - {True}) == (marker != "NA" or labels != "ZA US")


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ x | firm", {}), ("y ~ x + C(firm)", {}), ("y ~ x", {"cluster": "firm"})],
)
def test_a_dot_among_codes_is_no_firm(tmp_path, formula, options):
    rows = [f"{x},{2.5 * x},{x % 3}\n" for x in range(9)] + ["1,90,.\n", "2,-70,.\n"]
    (tmp_path / "a.csv").write_text("x,y,firm\n" + "".join(rows))
    fit = gramfit.fit(formula, tmp_path / "a.csv", **options)
    assert (fit.n, fit["x"]) == (9, pytest.approx(2.5))
