"""Random housekeeping of a folder, against a count of what is in it."""

import os
import random
import shutil

import fsspec
import pytest

import gramfit
from gramfit import Accumulator
from gramfit.errors import StateError

NAMES = [f"{folder}/{name}.csv" for folder in ("a", "b", "b/c") for name in "pq"]


def text_of(number):
    """Files of one size, whose y are powers of 16: their sum says how often each counts."""
    return f"x,y\n1,{16**number:015}.0\n"


def tidy(folder, chooser, numbers, links=True):
    old, new = chooser.choice(sorted(folder.rglob("*.csv"))), folder / chooser.choice(NAMES)
    new.parent.mkdir(parents=True, exist_ok=True)
    action = chooser.choice(
        ["write", "move", "copy", "copy2", "delete", "touch"] + ["link"] * links
    )
    if action == "touch":
        os.utime(old)
    elif old != new:
        new.unlink(missing_ok=True)
        if action == "write":
            new.write_text(text_of(next(numbers)))
        elif action != "delete":
            ways = {"move": os.rename, "copy": shutil.copyfile, "copy2": shutil.copy2}
            ways.get(action, os.link)(old, new)


def total_in(folder, duplicates):
    files = folder.rglob("*.csv")
    texts = {(p.stat().st_ino if duplicates == "count" else 0, p.read_text()) for p in files}
    return sum(float(text.rpartition(",")[2]) for _, text in texts)


def start(folder):
    (folder / "a").mkdir()
    for number, name in enumerate(NAMES[:2]):
        (folder / name).write_text(text_of(number))
    return iter(range(2, 13))


@pytest.mark.parametrize("duplicates", ["skip", "count"])
@pytest.mark.parametrize("seed", range(10))
def test_a_mirror_holds_just_what_the_folder_does(seed, duplicates, tmp_path):
    chooser, numbers = random.Random(seed), start(tmp_path)
    state = Accumulator("y ~ 0 + x", per_file=True)
    for _ in range(8):
        state.update(tmp_path, duplicates=duplicates, deleted="remove")
        assert state.rhs()[0] == total_in(tmp_path, duplicates)
        for _ in range(chooser.randint(1, 3)):
            tidy(tmp_path, chooser, numbers, links=duplicates == "skip")
    fit = gramfit.fit("y ~ 0 + x", tmp_path, duplicates=duplicates)
    assert fit["x"] * fit.n == pytest.approx(total_in(tmp_path, duplicates), rel=1e-14)


@pytest.mark.parametrize("seed", range(10))
def test_unasked_no_housekeeping_counts_a_row_twice_or_loses_one(seed, tmp_path):
    chooser, numbers, state = random.Random(seed), start(tmp_path), Accumulator("y ~ 0 + x")
    for _ in range(8):
        try:
            state.update(tmp_path)
        except StateError:
            state = Accumulator("y ~ 0 + x")
        else:
            assert state.rhs()[0] == total_in(tmp_path, "skip")
        tidy(tmp_path, chooser, numbers)


def test_copies_that_were_counted_stay_so_when_linked_to_save_space(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(text_of(0))
    state = Accumulator("y ~ 0 + x").update(tmp_path, duplicates="count")
    (tmp_path / "b.csv").unlink()
    for name in "bc":
        os.link(tmp_path / "a.csv", tmp_path / f"{name}.csv")
    assert state.update(tmp_path).n == 2


def test_a_filesystem_of_fsspec_is_mirrored_too(tmp_path):
    memory, folder = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    for number in range(3):
        memory.pipe(f"{folder}/{number}.csv", text_of(number).encode())
    state = Accumulator("y ~ 0 + x", per_file=True).update(folder, filesystem=memory)
    memory.mv(f"{folder}/0.csv", f"{folder}/moved.csv")
    assert state.update(f"{folder}/moved.csv", filesystem=memory).n == 3
    memory.rm(f"{folder}/1.csv")
    with pytest.raises(StateError, match=r"vanished: .*1\.csv"):
        state.update(f"{folder}/2.csv", filesystem=memory)
    assert state.update(folder, filesystem=memory, deleted="remove").rhs()[0] == 1 + 256
    memory.rm(folder, recursive=True)
