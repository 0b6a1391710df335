"""Numbering, looking up and counting labels, against dictionaries and lists."""

import itertools

import numpy as np
import pytest

from gramfit_kernels import key_index, keyed, texts
from tests.kernels.operands import ALL_ROWS


def numbered(values):
    """Each value's number in order of first sight, and the distinct values."""
    seen = {}
    return [seen.setdefault(value, len(seen)) for value in values], list(seen)


def number_tokens(tokens, slots, known, size=0, insert=True):
    out = np.empty(len(tokens), np.int32)
    done, size = key_index.number_tokens(np.int64(tokens), slots, known, size, insert, out)
    return out[:done].tolist(), known[:size].tolist()


@pytest.mark.parametrize("slots", [128, 2**17], ids=["crowded", "prefetched"])
def test_tokens_are_numbered_in_order_of_first_sight(slots):
    tokens = np.random.default_rng(0).choice([-(2**63), -1, 0, 2**40, 2**63 - 1, *range(90)], 500)
    table = np.zeros(slots, np.int32), np.empty(100, np.int64)
    assert number_tokens(tokens, *table) == numbered(tokens.tolist())


def test_a_large_table_finds_its_tokens_again_and_no_others():
    rng = np.random.default_rng(0)
    tokens = rng.choice(rng.integers(-(2**63), 2**63, 100_000), 400_000)
    table, (numbers, distinct) = (
        (np.zeros(2**17, np.int32), np.empty(100_000, np.int64)),
        numbered(tokens.tolist()),
    )
    assert number_tokens(tokens, *table) == (numbers, distinct)
    asked = np.column_stack([tokens, tokens ^ 1]).ravel()
    expected = np.column_stack([numbers, np.full(len(tokens), -1)]).ravel().tolist()
    assert number_tokens(asked, *table, size=len(distinct), insert=False)[0] == expected


@pytest.mark.parametrize("lengths", [[], [1], [3, 1, 1, 2], [1, 70]])
def test_runs_of_equal_tokens_collapse_and_expand(lengths):
    heads = np.int64([7, -2, 7, 2**40][: len(lengths)])
    tokens, numbers = heads.repeat(lengths), np.int32([4, 0, 4, -1][: len(lengths)])
    collapsed, expanded = np.empty_like(tokens), np.empty(len(tokens), np.int32)
    assert collapsed[: key_index.collapse_runs(tokens, collapsed)].tolist() == heads.tolist()
    key_index.expand_runs(tokens, numbers, expanded)
    assert expanded.tolist() == numbers.repeat(lengths).tolist()


def test_a_full_table_stops_the_numbering_and_can_still_be_searched():
    table = np.zeros(4, np.int32), np.empty(2, np.int64)
    assert number_tokens([7, 5, 7, 9, 5], *table) == ([0, 1, 0], [7, 5])
    assert number_tokens([9, 5, 7], *table, size=2, insert=False) == ([-1, 1, 0], [7, 5])


def number_on_grid(first, second, shape, room=100):
    grid, known, out = np.zeros(shape, np.int32), np.empty(room, np.int64), np.int32(second)
    done, size = key_index.number_on_grid(np.int32(first), np.int32(second), grid, known, 0, out)
    return out[:done].tolist(), [divmod(token, 2**32) for token in known[:size].tolist()]


@pytest.mark.parametrize("shape", [(5, 8), (300, 300)], ids=["cached", "prefetched"])
def test_pairs_are_numbered_in_order_of_first_sight(shape):
    first, second = np.random.default_rng(0).integers([[4], [7]], size=(2, 1600)).tolist()
    second[1200] = 7  # New, after a stretch with nothing new.
    assert number_on_grid(first, second, shape) == numbered(zip(first, second, strict=True))
    assert number_on_grid([], second, shape) == numbered((0, code) for code in second)


@pytest.mark.parametrize("last", [(2, 0), (0, 3), (0, -1), (1, 1)])
def test_numbering_pairs_stops_off_the_grid_or_when_full(last):
    first, second = zip((1, 2), (0, 0), (1, 2), last, (0, 0), strict=True)
    room = 2 if last == (1, 1) else 100
    assert number_on_grid(first, second, (2, 3), room) == ([0, 1, 0], [(1, 2), (0, 0)])


def join_codes(first, second):
    tokens = np.empty(len(first), np.int64)
    key_index.join_codes(np.int32(first), np.int32(second), tokens)
    return tokens.tolist()


def test_each_pair_of_codes_has_a_token_of_its_own():
    pairs = list(itertools.product([-1, 0, 1, 2**31 - 1], repeat=2))
    assert join_codes(*zip(*pairs, strict=True)) == [a * 2**32 + b % 2**32 for a, b in pairs]


def look_up(indices, table, rows=ALL_ROWS):
    out = np.empty(len(rows) or len(indices), np.int32)
    is_known = key_index.look_up(np.int32(indices), np.int32(rows), np.int32(table), out)
    return out.tolist(), is_known


def test_an_index_outside_the_table_takes_its_last_entry():
    indices, table = [0, 2, -1, 1, 99], [10, -2, 30, -1]
    assert look_up(indices, table) == ([10, 30, -1, -2, -1], False)
    assert look_up(indices, table, rows=[1, 2, 4]) == ([30, -1, -1], True)


def test_a_wide_index_is_not_cut_to_32_bits():
    indices, out = np.int64([1, 2**32 + 1, -(2**32), 0]), np.empty(4, np.int32)
    assert key_index.look_up_wide(indices, np.int32(ALL_ROWS), np.int32([10, 20, -1]), out)
    assert out.tolist() == [20, -1, -1, 10]


def list_rows(keep):
    rows = np.empty(len(keep), np.int32)
    return rows[: key_index.list_rows(keep, rows)].tolist()


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_the_rows_listed_are_those_kept(share):
    keep = np.random.default_rng(0).random(20_003) < share
    assert list_rows(keep) == np.flatnonzero(keep).tolist()


def gather(source, rows):
    target = np.zeros(len(rows) + 1, source.dtype)
    key_index.gather(source.ctypes.data, source.itemsize, len(source), rows, target.ctypes.data)
    return target.tolist()


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_gathering_copies_the_listed_rows_and_no_more(kind):
    source, rows = np.random.default_rng(0).normal(size=99).astype(kind), np.int32(range(2, 99, 3))
    assert gather(source, rows) == [*source[rows].tolist(), 0]


def add_counts(keys, counts, sign, total):
    place = total.ctypes.data, total.itemsize, len(total)
    return keyed.add_counts(np.int32(keys), np.int64(counts), sign, *place), total[:6].tolist()


@pytest.mark.parametrize("size", [6, 2**18], ids=["cached", "prefetched"])
def test_keys_are_added_to_the_counts(size):
    keys = np.random.default_rng(0).integers(5, size=200).tolist()
    expected = [2**40 + keys.count(key) for key in range(6)]
    assert add_counts(keys, keyed.ONES, 1, np.full(size, 2**40)) == (200, expected)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("kind", [np.int8, np.int16, np.int32])
def test_counting_stops_before_an_overflow(kind, sign):
    most = np.iinfo(kind).max + (sign < 0)
    found = add_counts([1, 0, 1, 1, 0], [most - 5, 7, 5, 1, 1], sign, np.zeros(2, kind))
    assert found == (3, [sign * 7, sign * most])


def packed(strings):
    return np.frombuffer(b"".join(strings), np.uint8), np.cumsum([0, *map(len, strings)])


def hash_texts(strings, chosen):
    tokens = np.empty(len(chosen), np.int64)
    texts.hash_texts(*packed(strings), np.int32(chosen), tokens)
    return tokens.view(np.uint64).tolist()


def fnv_1a(string):
    bits = 14695981039346656037
    for byte in string:
        bits = (bits ^ byte) * (2**40 + 2**8 + 0xB3) % 2**64
    return bits


def test_texts_hash_as_fnv_1a():
    strings, chosen = [b"foobar", b"", b"skipped", "Zürich".encode(), b"a"], [4, 0, 1, 3]
    assert hash_texts(strings, chosen) == [fnv_1a(strings[i]) for i in chosen]


def store_texts(strings, chosen, codes, known):
    data, ends = (np.pad(array, (0, 50)) for array in packed(known))
    tokens = np.zeros(len(chosen), np.int64)
    clashed = texts.store_texts(
        *packed(strings), np.int32(chosen), np.int32(codes), len(known), data, ends, tokens
    )
    stored = [data[start:stop].tobytes() for start, stop in itertools.pairwise(ends)]
    return stored[: max(len(known), max(codes) + 1)], tokens.tolist(), clashed


def test_new_texts_are_stored_once():
    strings = [b"Oslo", b"", b"Bergen", b"unknown"]
    found = store_texts(strings, [2, 0, 3, 1, 2], [1, 0, -1, 2, 1], known=[b"Oslo"])
    assert found == ([b"Oslo", b"Bergen", b""], [0] * 5, False)


def test_a_text_that_differs_from_the_one_with_its_code_gets_the_next_token():
    found = store_texts([b"Osl", b"Oslo", b"Osla", b"Oslos"], range(4), [0] * 4, known=[b"Oslo"])
    assert found == ([b"Oslo"], [1, 0, 1, 1], True)
