"""The checksum of rows, against its equation in Python's integers."""

import struct

import numpy as np
import pytest

from gramfit.sums.texts import Texts
from gramfit_kernels import checksum, columns
from gramfit_kernels.checksum import KEY


def product_of_halves(word):
    high, low = divmod(word % 2**64, 2**32)
    return high * low


def bits(value):
    return struct.unpack("<Q", struct.pack("<d", value + 0.0))[0]


def exact_summary(numbers, labels):
    """The sum of the hashes, and the 64 least tagged ones, or else the greatest word."""
    total, tagged = 0, [2**63 - 1] * 64
    for values, codes in zip(zip(*numbers, strict=True), labels.T.tolist(), strict=True):
        words = [*codes, *map(bits, values + values[-1:] * (len(values) % 2))]
        row = sum(product_of_halves(word + KEY ** (c + 1)) for c, word in enumerate(words))
        total += (word := product_of_halves(row + KEY))
        tag = product_of_halves(product_of_halves(words[-1] + KEY) + KEY) // 2**26
        high, low = divmod(word, 2**32)
        tagged.append((low * 2**32 + high) // 2 // 4096 * 4096 + tag % 4096)
    return total % 2**64, sorted(tagged)[:64]


def summarised(arrays, blocks, labels):
    """The summary after each block of rows has been added. An empty block stands for all rows."""
    inputs = np.ones((len(arrays), columns.FIELDS), np.int64)
    inputs[:, columns.ADDRESS] = [array.ctypes.data for array in arrays]
    inputs[:, columns.STORAGE] = [columns.STORAGES.index(array.dtype) for array in arrays]
    inputs[:, columns.SLOT] = range(len(arrays))
    inputs = np.insert(inputs[:-1], 1, inputs[-1], axis=0)  # The response may lie anywhere.
    summary, scratch = np.zeros(checksum.SAMPLE + 64, np.int64), np.empty((4, checksum.RUN))
    for block in blocks:
        codes, rows = labels[:, block or slice(None)].copy(), np.array(block, np.int32)
        response, size, count = len(arrays) - 1, len(arrays[0]), codes.shape[1]
        checksum.summarise_rows(inputs, response, 9, size, rows, count, codes, scratch, summary)
    return summary


@pytest.mark.parametrize(
    "blocks",
    [[[]], [[0, 3, 4, 20]], [[*range(1, 300)]], [[*range(700, 1500)], [*range(90)]]],
    ids=["all", "few", "some", "two"],
)
@pytest.mark.parametrize("terms", [2, 3])
def test_the_summary_is_its_equation_whatever_stores_the_numbers(terms, blocks):
    random = np.random.default_rng(0)
    arrays = [*random.normal(size=(terms, 1501)), random.integers(-9, 9, 1501).astype(np.int16)]
    arrays[0][3] = -0.0
    labels = random.integers(0, 2**31, (2, 1501)).astype(np.int32)
    used = [row for block in blocks for row in block] or slice(None)
    total, sample = exact_summary([array[used].tolist() for array in arrays], labels[:, used])
    summary = summarised(arrays, blocks, labels).tolist()
    assert (summary[checksum.TOTAL] % 2**64, summary[checksum.SAMPLE :]) == (total, sample)
    assert summary[checksum.SAMPLED] == sample.index(sample[-1])
    assert summary[checksum.ROWS] == 1501 * len(blocks)


GRID = np.arange(1000.0)


@pytest.mark.parametrize("scale", [1, 1000, 0.01, -0.5])
@pytest.mark.parametrize("size", [500, 20_000])
def test_the_sample_of_round_numbers_is_full(size, scale):
    x, y = scale * np.random.default_rng(0).integers(1, 900, (2, size)).astype(float)
    assert summarised([x, y], [[]], np.empty((0, size), np.int32))[checksum.SAMPLED] >= 60


@pytest.mark.parametrize(
    ("x", "y", "is_varied"),
    [
        (GRID, GRID % 17, True),
        (GRID, GRID // 25 % 2, True),
        (GRID, GRID // 40 % 2, False),
        (GRID % 16, GRID % 2, False),
    ],
)
def test_rows_are_varied_if_they_are_distinct_and_the_response_changes(x, y, is_varied):
    summary = summarised([x, y], [[]], np.empty((0, 1000), np.int32))
    assert summary[checksum.IS_VARIED] == is_varied


def test_a_text_s_word_is_its_integer_or_its_polynomial():
    integers = [0, 7, -7, 120, 2**63 - 1, -(2**63)]
    others = [text.encode() for text in ("", "-", "07", "-0", "7-", "1.5", "é", "user 12345")]
    texts = Texts.of([b"%d" % number for number in integers] + others)
    words = np.empty(len(texts), np.int64)
    checksum.text_words(texts.data, texts.offsets, texts.chosen, words)
    sums = [sum(byte * KEY**k for k, byte in enumerate([*text[::-1], 1])) for text in others]
    assert words.view(np.uint64).tolist() == [word % 2**64 for word in integers + sums]
