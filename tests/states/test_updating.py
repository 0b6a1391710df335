"""Updates of a saved state, in processes of their own where they must die or overlap."""

import random
import resource
import subprocess
import sys
import threading
import time

import pyarrow as pa
import pyarrow.csv
import pytest

import gramfit
from gramfit.api.update_state import update_state
from gramfit.errors import SourceError, StateError
from gramfit.state.state_file import StateFile
from tests.states.rows import FORMULA, assert_fits, table, write


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    """A folder of files of many row groups and one text file, and their rows."""
    folder = tmp_path_factory.mktemp("lake")
    tables = [
        table(seed, 400, centre=100.0 * seed, levels="abcde"[: 2 + seed % 4]) for seed in range(24)
    ]
    for number, rows in enumerate(tables[1:]):
        write(folder / f"{number:02}.parquet", rows, row_group_size=50)
    pa.csv.write_csv(tables[0], folder / "07.csv")
    return folder, tables


# It warms up first, so that what follows the word to go is the update alone.
UPDATE = f"""
import sys, gramfit
from gramfit.api.update_state import update_state
gramfit.Accumulator({FORMULA!r}).update(sys.argv[2])
input("ready\\n")
update_state(*sys.argv[1:], formula={FORMULA!r}, checkpoint_seconds=0)
"""


def ready(path, source):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = subprocess.Popen([sys.executable, "-c", UPDATE, path, source], bufsize=0, **pipes)
    assert process.stdout.readline() == b"ready\n"
    return process


@pytest.mark.parametrize("kills", [3, pytest.param(50, marks=pytest.mark.slow)])
def test_a_killed_update_leaves_a_whole_state_and_resumes(kills, lake, tmp_path):
    (folder, tables), chooser, midway = lake, random.Random(0), 0
    for number in range(kills):
        path, per_file = tmp_path / f"{number}.state", number % 2 == 1
        update_state(path, folder / "00.parquet", formula=FORMULA, per_file=per_file)
        with ready(path, folder) as process:
            process.stdin.write(b"go\n")
            # Wait for a random share of the rows to be saved, then for a random moment more.
            goal = chooser.randrange(401, 6000)
            while gramfit.load(path).n < goal:
                assert not process.poll()
            time.sleep(chooser.random() / 200)
            process.kill()
        left = gramfit.load(path)
        midway += left.n < 9600
        assert left.n == 9600 or "interrupted" in left.describe()
        finished = update_state(path, folder)
        assert finished.last_update.n == 9600 - left.n
        assert "incomplete" not in finished.describe()
        assert_fits(gramfit.load(path).solve(), *tables)
    assert midway


def test_overlapping_updates_lose_nothing(lake, tmp_path):
    (folder, tables), path = lake, tmp_path / "state"
    with ready(path, folder / "[01]*") as first, ready(path, folder / "[12]*") as second:
        first.stdin.write(b"go\n")
        second.stdin.write(b"go\n")
    assert first.returncode == second.returncode == 0
    assert_fits(gramfit.load(path).solve(), *tables)


def test_an_update_waits_for_the_lock(days, data, tmp_path):
    path, (first, *others) = tmp_path / "state", days
    waiting = threading.Thread(target=update_state, args=(path, others))
    with StateFile(path).locked():
        waiting.start()
        waiting.join(0.1)
        gramfit.Accumulator(FORMULA).update(first).save(path)
    waiting.join()
    assert_fits(gramfit.load(path).solve(), *days.values())


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
def test_a_full_disk_leaves_the_last_checkpoint(lake, tmp_path):
    (folder, tables), path = lake, tmp_path / "state"
    update_state(path, folder / "00.parquet", formula=FORMULA, per_file=True)
    with ready(path, folder) as process:
        # Writes past this size fail as they do on a full disk: partway, with an OSError.
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4 * path.stat().st_size,) * 2)
        assert b"Cannot save the state" in process.communicate(b"go\n")[1]
    assert 400 < gramfit.load(path).n < 9600
    assert not list(tmp_path.glob(".*.tmp"))
    assert_fits(update_state(path, folder).solve(), *tables)


@pytest.mark.parametrize("name", ["groups.parquet", "giant.parquet", "text.csv"])
def test_every_checkpoint_holds_just_what_its_ledger_says(name, tmp_path, monkeypatch):
    rows = pa.table({"y": range(1_200_000), "x": [1] * 1_200_000})
    write(tmp_path / "data" / "a.parquet", rows.slice(0, 10))
    if name.endswith("csv"):
        pa.csv.write_csv(rows, tmp_path / "data" / name)
    else:
        size = 200_000 if name.startswith("groups") else len(rows)
        write(tmp_path / "data" / name, rows, row_group_size=size)
    states, save = [], StateFile.write
    with monkeypatch.context() as patch:
        patch.setattr(StateFile, "write", lambda _, state: states.append(state))
        update_state(tmp_path / "s", tmp_path / "data", formula="y ~ x", checkpoint_seconds=0)
    assert len(states) == (8 if name.startswith("groups") else 3)
    for state in states:
        save(StateFile(tmp_path / "s"), state)
        resumed = update_state(tmp_path / "s", tmp_path / "data")
        assert (resumed.n, resumed.rhs()[0]) == (1_200_010, 1_200_000 * 1_199_999 // 2 + 45)


def test_a_bad_file_leaves_the_state_as_it_was(days, data, tmp_path):
    path = tmp_path / "state"
    update_state(path, list(days)[:2], formula=FORMULA)
    before = path.read_bytes()
    (data / "9.parquet").write_bytes(b"half a file")
    with pytest.raises(SourceError, match=r"9\.parquet"):
        update_state(path, data)
    assert path.read_bytes() == before


def test_a_state_among_its_data_is_not_read_and_not_rewritten_for_nothing(days, data):
    path = data / "model.state"
    update_state(path, data, formula=FORMULA)
    inode = path.stat().st_ino
    assert_fits(update_state(path, data, formula="y~x+z+g").solve(), *days.values())
    assert path.stat().st_ino == inode


def test_options_must_agree_with_the_state(data, tmp_path):
    path = tmp_path / "state"
    with pytest.raises(StateError, match="Give formula= to start"):
        update_state(path, data)
    update_state(path, data, formula="y ~ .", weights="w")
    assert update_state(path, data, formula="y ~ .", weights="w", where=None).n == 240
    with pytest.raises(StateError, match="has weights w, not z"):
        update_state(path, data, weights="z")
    with pytest.raises(StateError, match="has formula"):
        update_state(path, data, formula="y ~ x")


def test_only_a_locked_update_needs_posix_locks(tmp_path, monkeypatch):
    rows, path = {"x": [1, 2], "y": [2, 4]}, tmp_path / "a.state"
    monkeypatch.setitem(sys.modules, "fcntl", None)
    gramfit.fit("y ~ 0 + x", rows, save=path)
    assert gramfit.load(path).solve()["x"] == 2
    with pytest.raises(StateError, match="POSIX file locks"):
        update_state(path, rows)
