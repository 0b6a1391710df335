import datetime
import hashlib
import json
import pickle
import random
import stat
import struct
import tracemalloc
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import gramfit
from gramfit import Accumulator, GramfitError
from gramfit.design import factors_of
from gramfit.errors import FormulaError, StateError
from gramfit.formula import parse_formula, unparse, walk
from gramfit.state import encoding, file_format
from gramfit_kernels import column_stats
from tests.exact import Product, exact_fit
from tests.states.rows import FORMULA, assert_fits, table

VERSION_1 = Path(__file__).with_name("version-1.state")
SPLINE = "bs(x, knots=[0], domain=[-9, 9])"


def fixture_rows():
    """What version-1.state holds: `y ~ x*z + g` weighted by w, clustered by k, with per_file.

    Rows 0 to 19 came from a Parquet file, 20 to 29 had the id "late", and the rest had no name.
    """
    i = np.arange(40)
    y = pa.array((i * 37 % 19) / 8, mask=i == 39)
    g = np.array(["north", "süd", "west"])[i % 3]
    return pa.table(
        {"x": 1e6 + i * i % 23, "z": i % 7 / 4, "g": g, "k": i % 4, "w": 1 + i % 5 / 2, "y": y}
    )


def assert_is_fixtures_fit(fit, count):
    x, z, g, _, w, y = (c.to_numpy() for c in fixture_rows().slice(39 - count, count).columns)
    dummies = [(g == level).astype(float) for level in ("süd", "west")]
    exact = exact_fit([np.ones(count), x, z, Product([x, z]), *dummies], y, w)
    assert fit.names == ("Intercept", "x", "z", "x:z", "g[T.süd]", "g[T.west]")
    assert (fit.n, fit.dropped) == (count, 1)
    assert exact.digits(fit.coef) > 14


def test_a_state_of_version_1_still_means_what_it_did():
    state = gramfit.load(VERSION_1)
    assert_is_fixtures_fit(state.solve(), 39)
    assert state.update(fixture_rows().slice(20, 10), id="late").last_update.skipped
    assert_is_fixtures_fit(state.remove(*state.files).solve(), 19)


def test_every_statistic_of_a_column_is_saved():
    assert sorted(encoding.STATS_ROWS.values()) == list(range(column_stats.ROWS))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z", {}),
        ("y ~ x * g + I(z^3)", {"weights": "w", "where": "z > -1"}),
        (f"y ~ {SPLINE} + fourier(z, 2, period=3)", {"by": "g"}),
        ("y ~ x | g", {"cluster": "w"}),
        ("y + z ~ .", {"folds": 3, "per_file": True}),
    ],
)
def test_save_load_and_continue_equals_an_unbroken_run(formula, options, tmp_path):
    unbroken, broken = Accumulator(formula, **options), Accumulator(formula, **options)
    unread = Accumulator(formula, **options)  # It may sum its small batches together.
    for seed, levels in enumerate(["ba", "dc", "abcd"]):
        rows = table(seed, levels=levels)
        unread.update(rows)
        assert unbroken.update(rows).n
        broken.update(rows).save(tmp_path / "state")
        broken = gramfit.load(tmp_path / "state")
    assert pickle.dumps(broken) == pickle.dumps(unbroken)
    assert np.array_equal(broken.gram(), unread.gram())
    assert np.array_equal(broken.rhs(), unread.rhs())


@pytest.mark.parametrize(
    "levels",
    [
        [10, 9, -(2**63)],
        [True, False],
        [0.1, float("inf"), 1e300, 2.0],
        ["007", "7", "", 'ü\n"'],
        [datetime.date(2024, 2, 29), datetime.date(1, 1, 1)],
        [datetime.datetime(2024, 1, 1, 0, 0, 0, 1), datetime.datetime(2024, 1, 1)],
        ["a", None],
    ],
    ids=str,
)
def test_levels_keep_their_type_and_order(levels):
    rows = {"g": pa.array(levels * 2), "y": np.arange(2.0 * len(levels))}
    state = Accumulator("y ~ 0 + C(g, missing='level')").update(rows)
    again = pickle.loads(pickle.dumps(state)).update(rows)
    assert again.names == state.names
    assert np.array_equal(again.gram(), 4 * np.eye(len(levels)))


def test_levels_that_were_subtracted_are_not_saved():
    gone = Accumulator(FORMULA).update(table(2, levels=["confidential", "b"]))
    saved = pickle.dumps(gone + Accumulator(FORMULA).update(table(1)) - gone)
    assert b"confidential" not in saved
    assert_fits(pickle.loads(saved).solve(), table(1))


def test_a_function_is_saved_by_name_alone(tmp_path):
    functions, path = {"twice": lambda x: 2 * x}, tmp_path / "state"
    Accumulator("y ~ 0 + twice(w)", functions=functions).update(table(1)).save(path)
    with pytest.raises(FormulaError, match=r"twice\(\).*functions="):
        gramfit.load(path).update(table(2))
    assert gramfit.load(path).solve().n == 60
    squares = sum((2 * table(seed)["w"].to_numpy()) ** 2 for seed in (1, 2)).sum()
    assert gramfit.load(path, functions=functions).update(table(2)).gram()[0, 0] == squares


@pytest.mark.parametrize("size", ["small", pytest.param("fixture", marks=pytest.mark.slow)])
def test_no_flipped_bit_or_truncation_gets_past(size, tmp_path):
    Accumulator("y ~ x + g").update(table(1), id=1).save(tmp_path / "small")
    whole = (tmp_path / "small" if size == "small" else VERSION_1).read_bytes()
    for bit in range(8 * len(whole)):
        flipped = bytearray(whole)
        flipped[bit // 8] ^= 1 << bit % 8
        assert is_refused(bytes(flipped))
    assert all(is_refused(whole[:size]) for size in range(len(whole)))
    assert is_refused(whole + b"\0")
    assert not is_refused(whole)


def is_refused(data):
    try:
        file_format.from_bytes(data, "the state")
    except StateError:
        return True
    return False


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "only 0 bytes"),
        (lambda data: data[:-1], "where it should have"),
        (lambda data: data[:99] + b"?" + data[100:], "checksum"),
        (lambda data: data[:8] + b"\3" + data[9:], "version 3.*Upgrade"),
        (lambda data: pickle.dumps(print), "not a gramfit state"),
    ],
)
def test_a_bad_file_gets_a_clear_refusal(spoil, message, tmp_path):
    (tmp_path / "bad").write_bytes(spoil(VERSION_1.read_bytes()))
    with pytest.raises(StateError, match=f"bad .*{message}"):
        gramfit.load(tmp_path / "bad")


def opened(data):
    """A file without per_file sums as its header, the total's heads and arrays, and the rest."""
    start = 32 + struct.unpack_from("<Q", data, 24)[0]
    header, split = json.loads(data[32:start]), start + 8 + struct.unpack_from("<Q", data, start)[0]
    end = start + header["total"]
    return header, json.loads(data[start + 8 : split]), bytearray(data[split:end]), data[end:-32]


def sealed(header, heads, arrays, rest):
    """Written as docs/internals/file-formats.md describes, with a true checksum."""
    heads = json.dumps(heads).encode()
    total = struct.pack("<Q", len(heads)) + heads + arrays
    header = json.dumps({**header, "total": len(total)}).encode()
    body = header + total + rest
    body = struct.pack("<8sQQQ", b"\x89GRAMFIT", 2, len(body) + 64, len(header)) + body
    return body + hashlib.sha256(body).digest()


@pytest.fixture(scope="module")
def victim(tmp_path_factory):
    path = tmp_path_factory.mktemp("victim") / "state"
    state = Accumulator(f"y ~ {SPLINE} + z:g", cluster="I(w > 1)")
    state.update(table(1, 90), id=1).save(path)
    return path.read_bytes()


def use(data, path):
    """Whether the file loads. Whatever follows must work or raise a GramfitError."""
    path.write_bytes(data)
    try:
        state = gramfit.load(path)
    except StateError:
        return False
    uses = (state.describe, state.solve, lambda: state + state, lambda: state.update(table(2)))
    for attempt in uses:
        with suppress(GramfitError), np.errstate(all="ignore"):
            attempt()
    return True


def places(value):
    """Every (container, key) within some JSON."""
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


JUNK = [None, True, -1, 0, 2, 10**12, 10**30, 0.5, float("nan"), "", "x", [], [[]], {}, {"a": 1}]


def test_any_value_in_the_json_may_be_wrong_despite_the_checksum(victim, tmp_path):
    header, heads, arrays, rest = opened(victim)
    assert use(sealed(header, heads, arrays, rest), tmp_path / "state")
    loaded = []
    for container, key in list(places([header, heads]))[1:]:
        original = container[key]
        for container[key] in random.Random(len(loaded)).sample(JUNK, 4):
            loaded.append(use(sealed(header, heads, arrays, rest), tmp_path / "state"))
        container[key] = original
    assert 0 < sum(loaded) < len(loaded) / 2


def test_any_word_of_the_arrays_may_be_wrong_despite_the_checksum(victim, tmp_path):
    header, heads, arrays, rest = opened(victim)
    words = [struct.pack("<i", n) for n in (-1, 0, 1, 2, 7, 2**31 - 1, 0x7FF00000, 0x7FE00000)]
    chooser, loaded = random.Random(0), []
    small = [
        at
        for at in range(0, len(arrays), 4)
        if any(arrays[at : at + 1]) > any(arrays[at + 1 : at + 4])
    ]
    for at in small * 3 + chooser.sample(range(0, len(arrays), 4), 150):  # Codes and counts first.
        spoilt = arrays[:at] + chooser.choice(words) + arrays[at + 4 :]
        loaded.append(use(sealed(header, heads, spoilt, rest), tmp_path / "state"))
    assert 0 < sum(loaded) < len(loaded)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ " + " + ".join(f"x{i}" for i in range(3000)),
        pytest.param("y ~ " + " * ".join(f"x{i}" for i in range(11)), marks=pytest.mark.slow),
        "y ~ chebyshev(x, 500, domain=[0, 1]):chebyshev(z, 500, domain=[0, 1])",
        "y ~ fourier(x, 1000000000, period=1)",
        "y ~ " + "(" * 10_000 + "x" + ")" * 10_000,
        "y ~ __import__('os').getcwd()",
    ],
    ids=["wide", "factorial", "crossed", "long series", "nested", "code"],
)
def test_a_small_file_cannot_ask_for_much_memory(formula, victim):
    header, *others = opened(victim)
    header["formula"] = header["design"]["formula"] = formula
    with suppress(GramfitError):  # The rest of the design agrees, so that loading gets further.
        factors = factors_of(parse_formula(formula))
        header["design"]["names"] = ["name"] * len(factors)
        header["design"]["shapes"] += [[unparse(node), ["number", 1]] for node in walk(factors)]
    tracemalloc.start()
    try:
        assert is_refused(sealed(header, *others))
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def test_saving_keeps_links_and_permissions_and_spares_other_files(tmp_path, days):
    state, path, link = Accumulator(FORMULA), tmp_path / "state", tmp_path / "link"
    state.save(path)
    path.chmod(0o600)
    link.symlink_to(path)
    state.update(table(1)).save(link)
    assert (gramfit.load(path).n, stat.S_IMODE(path.stat().st_mode)) == (60, 0o600)
    for wrong in (next(iter(days)), tmp_path, tmp_path / "absent" / "state"):
        with pytest.raises(StateError, match=wrong.name):
            state.save(wrong)
    assert sorted(child.name for child in tmp_path.iterdir()) == ["data", "link", "state"]
    assert_fits(Accumulator(FORMULA).update(list(days)).solve(), *days.values())
