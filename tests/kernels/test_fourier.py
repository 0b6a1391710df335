"""The double-double Fourier transform, against its definition in ball arithmetic."""

import numpy as np
import pytest
from flint import acb, arb, ctx

from gramfit_kernels import fourier
from tests.kernels.operands import random_values, split


def as_complex(vector):
    real, imaginary = ([arb(high) + arb(low) for high, low in part.T] for part in vector)
    return list(map(acb, real, imaginary))


@pytest.mark.parametrize("bits", [1, 2, 6])
def test_the_transform_has_thirty_digits(bits):
    n, roots = 2**bits, np.empty((2, 2, 2 ** (bits - 1)))
    before = split(random_values(np.random.default_rng(0), 2, n), axis=1)
    fourier.fill_roots(roots)
    fourier.transform(roots, after := before.copy())
    with ctx.workprec(200):
        x = as_complex(before)
        for place, found in enumerate(as_complex(after)):
            k = int(f"{place:0{bits}b}"[::-1], 2)
            assert abs(found - sum(x[j] * acb(2 * j * k / n).exp_pi_i() for j in range(n))) < 1e-29
