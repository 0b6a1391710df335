"""A row's deviance, and the derivatives of its log-likelihood by the linear predictor η.

Each step gives the unit deviance, the score ∂ℓ/∂η and the curvature −∂²ℓ/∂η².
"""

import math

from gramfit_kernels.arrays import Floats
from gramfit_kernels.compiling import inlined, kernel, step
from gramfit_kernels.exponentials import exp_and_expm1, log, log1p
from gramfit_kernels.vectors import LANES, fma, if_less, lane, load, magnitude, splat, store, totals

LOGIT, PROBIT, CLOGLOG, POISSON, GAMMA = range(5)
BLOCK, TOTALS = 256, 5

_MOST_EXPONENT = 230.0  # Keeps the weights of a wild step within 1e100, so that sums are finite.
# A row that is fitted very badly has a score but next to no curvature. Flooring its weight bounds
# its working residual, and leaves its score as it is.
_LEAST_WEIGHT, LEAST_PER_SCORE = 1e-100, 1e-20
_LOG_ROOT_TAU = math.log(math.tau) / 2

# Changes in η: too large for the weights to have settled, none but for rounding, and a clear one.
MOVING, STILL, DIVERGING = 1e-5, 1e-9, 1e-3

_Row = tuple[float, float, float]


@inlined
def _exp(x: float) -> tuple[float, float]:
    return exp_and_expm1(min(max(x, -_MOST_EXPONENT), _MOST_EXPONENT))


@inlined
def _logit(y: float, eta: float, odds: float) -> _Row:
    """The `odds` are those of the less likely outcome."""
    likely = 1 / (1 + odds)
    unlikely = odds * likely
    against = 1 - y if eta > 0 else y  # The share of the row that has the less likely outcome.
    score = against * likely - (1 - against) * unlikely
    deviance = 2 * (log1p(odds) + against * abs(eta))
    return deviance, -score if eta > 0 else score, likely * unlikely


@step
def _log_normal_cdf(t: float) -> _Row:
    """log Φ(t), its derivative, and minus its second derivative."""
    if t < -5:  # Laplace's continued fraction for Mills's ratio.
        excess = 0.0
        for k in range(40, 0, -1):
            excess = k / (excess - t)
        slope = excess - t
        return -t * t / 2 - _LOG_ROOT_TAU - math.log(slope), slope, slope * excess
    tail = math.erfc(abs(t) / math.sqrt(2)) / 2
    slope = math.exp(-t * t / 2 - _LOG_ROOT_TAU) / (1 - tail if t > 0 else tail)
    return math.log1p(-tail) if t > 0 else math.log(tail), slope, slope * (slope + t)


@step
def _probit(y: float, eta: float) -> _Row:
    log_p, score_p, curvature_p = _log_normal_cdf(eta) if y > 0 else (0.0, 0.0, 0.0)
    log_q, score_q, curvature_q = _log_normal_cdf(-eta) if y < 1 else (0.0, 0.0, 0.0)
    deviance = -2 * (y * log_p + (1 - y) * log_q)
    return deviance, y * score_p - (1 - y) * score_q, y * curvature_p + (1 - y) * curvature_q


@inlined
def _cloglog(y: float, eta: float) -> _Row:
    hazard = _exp(eta)[0]
    survival, less_one = _exp(-hazard)
    log_p = log(-less_one) + min(0.0, eta + _MOST_EXPONENT)
    score_p = -hazard * survival / less_one if hazard < _MOST_EXPONENT else 0.0
    square = hazard * hazard
    series = hazard / 2 + square * (1 / 12 - square * (1 / 720 - square / 30240))
    curvature = score_p * (series if hazard < 0.03 else score_p + hazard - 1)
    score_q = (1 - y) * hazard
    return 2 * (score_q - y * log_p), y * score_p - score_q, y * curvature + score_q


@inlined
def _poisson(y: float, eta: float, mean: float) -> _Row:
    log_ratio = log(y / mean) + max(0.0, -_MOST_EXPONENT - eta)  # Finite even if y is 0.
    return 2 * (y * log_ratio - (y - mean)), y - mean, mean


@inlined
def _gamma(y: float, eta: float) -> _Row:
    log_ratio = log(y) - eta
    ratio, score = _exp(log_ratio)
    return 2 * (score - log_ratio), score, ratio


@step
def _fill_rows(model: int, y: Floats, eta: Floats, out: Floats) -> None:
    """Each model has a loop of its own, which the compiler can then vectorise."""
    deviance, score, curvature = out[0], out[1], out[2]
    # Apart from the logarithms, since the processor overlaps the rows only of a short loop.
    for r in range(len(y) if model in (LOGIT, POISSON) else 0):
        curvature[r] = _exp(-abs(eta[r]) if model == LOGIT else eta[r])[0]
    for r in range(len(y) if model == LOGIT else 0):
        deviance[r], score[r], curvature[r] = _logit(y[r], eta[r], curvature[r])
    for r in range(len(y) if model == PROBIT else 0):
        deviance[r], score[r], curvature[r] = _probit(y[r], eta[r])
    for r in range(len(y) if model == CLOGLOG else 0):
        deviance[r], score[r], curvature[r] = _cloglog(y[r], eta[r])
    for r in range(len(y) if model == POISSON else 0):
        deviance[r], score[r], curvature[r] = _poisson(y[r], eta[r], curvature[r])
    for r in range(len(y) if model == GAMMA else 0):
        deviance[r], score[r], curvature[r] = _gamma(y[r], eta[r])
    has_proportions = False
    for r in range(len(y) if model < POISSON else 0):
        has_proportions |= y[r] * (1 - y[r]) > 0
    for r in range(len(y) if has_proportions else 0):
        deviance[r] += 2 * (y[r] * log(y[r]) + (1 - y[r]) * log1p(-y[r]))


@kernel("i8 f8[1] f8[1] f8[1] f8[2]! f8[2]! f8[1]!")
def linearise(
    model: int, y: Floats, eta: Floats, prior: Floats, block: Floats, out: Floats, sums: Floats
) -> None:
    """out (2, n) = each row's working weight, prior·curvature, and residual, score / curvature.

    sums (TOTALS,) = the totals of prior times the unit deviance, the score, its square, the
    curvature and score² / curvature. `prior` is empty if all are 1, and `block` (4, BLOCK) is
    scratch. The caller guarantees that y suits the model.
    """
    sums[:] = 0.0
    add_linearised(model, y, eta, prior, block, out[0], out[1], sums)


@step
def add_linearised(
    model: int,
    y: Floats,
    eta: Floats,
    prior: Floats,
    block: Floats,
    weights: Floats,
    residuals: Floats,
    sums: Floats,
) -> None:
    """As `linearise`, but it adds to the sums. The outputs may overwrite the inputs."""
    deviances = scores = squares = curvatures = residual_squares = splat(0.0)
    for first in range(0, len(y), BLOCK):
        used = min(BLOCK, len(y) - first)
        rows = slice(first, first + used)
        _fill_rows(model, y[rows], eta[rows], block)
        own = prior[rows]
        for r in range(used):
            block[3, r] = own[r] if len(own) else 1.0
        for r in range(used, BLOCK):
            block[0, r] = block[1, r] = block[2, r] = block[3, r] = 0.0
        for r in range(0, used, LANES):
            score, curvature, weight = load(block, 1, r), load(block, 2, r), load(block, 3, r)
            least = fma(magnitude(score), splat(LEAST_PER_SCORE), splat(_LEAST_WEIGHT))
            curvature = if_less(curvature, least, least, curvature)
            residual, weighted = score / curvature, weight * score
            store(block, 1, r, residual)
            store(block, 2, r, weight * curvature)
            deviances = fma(weight, load(block, 0, r), deviances)
            scores, squares = scores + weighted, fma(weighted, score, squares)
            curvatures = fma(weight, curvature, curvatures)
            residual_squares = fma(weighted, residual, residual_squares)
        own_weights, own_residuals = weights[rows], residuals[rows]
        for r in range(used):
            own_weights[r], own_residuals[r] = block[2, r], block[1, r]
    for at, total in enumerate((deviances, scores, squares, curvatures, residual_squares)):
        sums[at] += lane(totals(total, total, total, total), 0)


@kernel("f8[1] f8 f8[1] f8[1] f8[1] f8[1] f8[1]!")
def measure_step(
    y: Floats,
    highest: float,
    new: Floats,
    old: Floats,
    weights: Floats,
    residuals: Floats,
    sums: Floats,
) -> None:
    """sums (4,) = Σ weights·Δ⁴ for Δ = new − old, and three counts of rows.

    They are the rows that are moving, those that diverge, and those that move in any other way. A
    row diverges if y is 0 and η falls, or if y is `highest` and η rises. Far out in such a tail,
    the weight changes by a factor of e when η does by its working residual, which may be small.
    """
    fourth_powers, moving, diverging, others_moved = 0.0, 0, 0, 0
    for r in range(len(y)):
        change = new[r] - old[r]
        end = (y[r] == highest) - (y[r] == 0)
        outwards = change * end
        scale = min(1.0, max(abs(residuals[r]), 1 / _MOST_EXPONENT)) if end else 1.0
        fourth_powers += weights[r] * (change * change) * (change * change)
        moving += abs(change) > MOVING * scale * max(1.0, abs(new[r]) / 100)
        diverging += outwards > DIVERGING
        others_moved += (abs(change) > STILL) & (outwards <= 0)
    sums[0], sums[1], sums[2], sums[3] = fourth_powers, moving, diverging, others_moved
