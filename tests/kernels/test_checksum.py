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


def exact_checksum(numbers, labels):
    total = 0
    for values, codes in zip(zip(*numbers, strict=True), labels.T.tolist(), strict=True):
        words = [struct.unpack("<Q", struct.pack("<d", v + 0.0))[0] for v in values] + codes
        row = sum(product_of_halves(word + KEY ** (c + 1)) for c, word in enumerate(words))
        total += product_of_halves(row + KEY)
    return total % 2**64


@pytest.mark.parametrize("chosen", [[], [0, 3, 4, 20], [*range(1, 17)]])
def test_the_checksum_is_its_equation_whatever_stores_the_numbers(chosen):
    random = np.random.default_rng(0)
    arrays = [random.normal(size=21), random.integers(-9, 9, 21).astype(np.int16)]
    arrays[0][3] = -0.0
    inputs = np.ones((2, columns.FIELDS), np.int64)
    inputs[:, columns.ADDRESS] = [array.ctypes.data for array in arrays]
    inputs[:, columns.STORAGE] = columns.FLOAT64, columns.INT16
    used = [array[chosen or slice(None)].tolist() for array in arrays]
    labels = random.integers(0, 2**31, (2, len(used[0]))).astype(np.int32)
    rows, scratch, hashes = np.array(chosen, np.int32), np.empty((2, 8)), np.empty(8, np.int64)
    found = checksum.checksum_rows(inputs, 21, rows, len(used[0]), labels, scratch, hashes)
    assert found % 2**64 == exact_checksum(used, labels)


def test_a_text_s_word_is_its_integer_or_its_polynomial():
    integers = [0, 7, -7, 120, 2**63 - 1, -(2**63)]
    others = [text.encode() for text in ("", "-", "07", "-0", "7-", "1.5", "é", "user 12345")]
    texts = Texts.of([b"%d" % number for number in integers] + others)
    words = np.empty(len(texts), np.int64)
    checksum.text_words(texts.data, texts.offsets, texts.chosen, words)
    sums = [sum(byte * KEY**k for k, byte in enumerate([*text[::-1], 1])) for text in others]
    assert words.view(np.uint64).tolist() == [word % 2**64 for word in integers + sums]
