"""A decimal point that was only guessed never stands beside decimal commas."""

import pytest

import gramfit
from gramfit.errors import DataError, StateError


@pytest.fixture(params=["ab", "ba"])
def files(request, tmp_path):
    """Two files of one export, in which y = 1000 x + 7."""
    (tmp_path / "a.tsv").write_text("x\ty\n1\t1.007,0\n2\t2.007,0\n")
    (tmp_path / "b.tsv").write_text("x\ty\n201\t201.007\n202\t202.007\n")
    return [tmp_path / f"{name}.tsv" for name in request.param]


def test_files_that_may_mean_other_things_by_a_point_are_refused(files, tmp_path):
    (whole := tmp_path / "whole.tsv").write_text("x\ty\n0\t7\n")
    for source in (files, [whole, *files]):
        with pytest.raises(gramfit.GramfitError, match=r"'y' has decimal commas.*thousands="):
            gramfit.fit("y ~ x", source)
    first, second = (gramfit.Accumulator("y ~ x").update(file) for file in files)
    first.save(tmp_path / "state")
    with pytest.raises(DataError, match=r"\.tsv.*thousands="):
        gramfit.load(tmp_path / "state").update(files[1])
    with pytest.raises(StateError, match="thousands="):
        first + second


def test_the_option_settles_them(files):
    assert gramfit.fit("y ~ x", files, csv={"thousands": "."})["x"] == pytest.approx(1000)
