"""The fast Fourier transform, in double-double. Complex vectors are (2, 2, n), real part first."""

from gramfit_kernels.arrays import DDVector
from gramfit_kernels.compiling import inlined, kernel
from gramfit_kernels.double_double import Pair, add, inverse_root, multiply, normalise

Complex = tuple[Pair, Pair]


@inlined
def _read(z: DDVector, at: int) -> Complex:
    return (z[0, 0, at], z[0, 1, at]), (z[1, 0, at], z[1, 1, at])


@inlined
def _write(z: DDVector, at: int, value: Complex) -> None:
    (z[0, 0, at], z[0, 1, at]), (z[1, 0, at], z[1, 1, at]) = value


@inlined
def _plus(a: Pair, sign: float, b: Pair) -> Pair:
    return add(a[0], a[1], sign * b[0], sign * b[1])


@inlined
def _times(a: Pair, b: Pair) -> Pair:
    return multiply(a[0], a[1], b[0], b[1])


@inlined
def _product(a: Complex, b: Complex) -> Complex:
    real = _plus(_times(a[0], b[0]), -1.0, _times(a[1], b[1]))
    return real, _plus(_times(a[0], b[1]), 1.0, _times(a[1], b[0]))


@kernel("f8[3]!")
def fill_roots(roots: DDVector) -> None:
    """roots[:, :, b] = exp(iπx), where x is b's bits in reverse, after the point."""
    _write(roots, 0, ((1.0, 0.0), (0.0, 0.0)))
    cosine, sine, known = (0.0, 0.0), (1.0, 0.0), 1
    while known < roots.shape[2]:
        for b in range(known):
            _write(roots, known + b, _product(_read(roots, b), (cosine, sine)))
        # The half-angle formulas.
        high, low = add(cosine[0], cosine[1], 1.0, 0.0)
        scale = inverse_root(2 * high, 2 * low)
        cosine, sine = normalise(*_times((high, low), scale)), normalise(*_times(sine, scale))
        known *= 2


@kernel("f8[3] f8[3]!")
def transform(roots: DDVector, x: DDVector) -> None:
    """Replace x by Σ x[j]·exp(2πi·jk/n), at the place that has k's bits in reverse.

    n is a power of two, and `roots` has the first n/2 of `fill_roots`. This is Cooley and Tukey's
    method.
    """
    half = roots.shape[2]
    while half:
        for b in range(roots.shape[2] // half):
            root = _read(roots, b)
            for i in range(2 * b * half, (2 * b + 1) * half):
                u, v = _read(x, i), _product(root, _read(x, i + half))
                _write(x, i, (_plus(u[0], 1.0, v[0]), _plus(u[1], 1.0, v[1])))
                _write(x, i + half, (_plus(u[0], -1.0, v[0]), _plus(u[1], -1.0, v[1])))
        half //= 2
