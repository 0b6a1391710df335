"""A row's deviance, and the derivatives of its log-likelihood by the linear predictor η.

Each step gives the unit deviance, the score ∂ℓ/∂η and the curvature −∂²ℓ/∂η².
"""

import math

from gramfit_kernels.arrays import Floats
from gramfit_kernels.compiling import kernel, step

LOGIT, PROBIT, CLOGLOG, POISSON, GAMMA = range(5)

_MOST_EXPONENT = 230.0  # Keeps the weights of a wild step within 1e100, so that sums are finite.
# A row that is fitted very badly has a score but next to no curvature. Flooring its weight bounds
# its working residual, and leaves its score as it is.
_LEAST_WEIGHT, _LEAST_PER_SCORE = 1e-100, 1e-12
_LOG_ROOT_TAU = math.log(math.tau) / 2

# Changes in η: too large for the weights to have settled, none but for rounding, and a clear one.
MOVING, STILL, DIVERGING = 1e-5, 1e-9, 1e-3

_Row = tuple[float, float, float]


@step
def _exp(x: float) -> float:
    return math.exp(min(max(x, -_MOST_EXPONENT), _MOST_EXPONENT))


@step
def _logit(y: float, eta: float) -> _Row:
    odds = math.exp(-abs(eta))
    likely = 1 / (1 + odds)
    unlikely = odds * likely
    against = 1 - y if eta > 0 else y  # The share of the row that has the less likely outcome.
    score = against * likely - (1 - against) * unlikely
    deviance = 2 * (math.log1p(odds) + against * abs(eta))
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


@step
def _cloglog(y: float, eta: float) -> _Row:
    hazard = _exp(eta)
    log_p = math.log(-math.expm1(-hazard)) if eta > -_MOST_EXPONENT else eta
    score_p, square = hazard / math.expm1(hazard), hazard * hazard
    series = hazard / 2 + square * (1 / 12 - square * (1 / 720 - square / 30240))
    curvature = score_p * (series if hazard < 0.03 else score_p + hazard - 1)
    score_q = (1 - y) * hazard
    return 2 * (score_q - y * log_p), y * score_p - score_q, y * curvature + score_q


@step
def _poisson(y: float, eta: float) -> _Row:
    mean = _exp(eta)
    y_log_ratio = y * (math.log(y / mean) + max(0.0, -_MOST_EXPONENT - eta)) if y > 0 else 0.0
    return 2 * (y_log_ratio - (y - mean)), y - mean, mean


@step
def _gamma(y: float, eta: float) -> _Row:
    log_ratio = math.log(y) - eta
    ratio = _exp(log_ratio)
    score = math.expm1(log_ratio) if abs(log_ratio) < 1 else ratio - 1
    return 2 * (score - log_ratio), score, ratio


@kernel("i8 f8[1] f8[1] f8[1] f8[2]! f8[1]!")
def linearise(
    model: int, y: Floats, eta: Floats, prior: Floats, out: Floats, totals: Floats
) -> None:
    """out (2, n) = each row's working weight, prior·curvature, and residual, score / curvature.

    totals (4,) = the sums of prior times the unit deviance, the score, its square, and the
    curvature. `prior` is empty if all are 1. The caller guarantees that y suits the model.
    """
    deviances = scores = squares = curvatures = 0.0
    for r in range(len(y)):
        if model == LOGIT:
            deviance, score, curvature = _logit(y[r], eta[r])
        elif model == PROBIT:
            deviance, score, curvature = _probit(y[r], eta[r])
        elif model == CLOGLOG:
            deviance, score, curvature = _cloglog(y[r], eta[r])
        elif model == POISSON:
            deviance, score, curvature = _poisson(y[r], eta[r])
        else:
            deviance, score, curvature = _gamma(y[r], eta[r])
        if model < POISSON and y[r] * (1 - y[r]) > 0:
            deviance += 2 * (y[r] * math.log(y[r]) + (1 - y[r]) * math.log1p(-y[r]))
        curvature = max(curvature, _LEAST_PER_SCORE * abs(score), _LEAST_WEIGHT)
        weight = prior[r] if len(prior) else 1.0
        out[0, r], out[1, r] = weight * curvature, score / curvature
        deviances += weight * deviance
        scores += weight * score
        squares += weight * score * score
        curvatures += weight * curvature
    totals[0], totals[1], totals[2], totals[3] = deviances, scores, squares, curvatures


@kernel("f8[1] f8 f8[1] f8[1] f8[1] f8[1]!")
def measure_step(
    y: Floats, highest: float, new: Floats, old: Floats, weights: Floats, totals: Floats
) -> None:
    """totals (4,) = Σ weights·Δ⁴ for Δ = new − old, and three counts of rows.

    They are the rows that are moving, those that diverge, and those that move in any other way. A
    row diverges if y is 0 and η falls, or if y is `highest` and η rises.
    """
    fourth_powers, moving, diverging, others_moved = 0.0, 0, 0, 0
    for r in range(len(y)):
        change = new[r] - old[r]
        outwards = change * ((y[r] == highest) - (y[r] == 0))
        fourth_powers += weights[r] * (change * change) * (change * change)
        moving += abs(change) > MOVING * max(1.0, abs(new[r]) / 100)
        diverging += outwards > DIVERGING
        others_moved += (abs(change) > STILL) & (outwards <= 0)
    totals[0], totals[1], totals[2], totals[3] = fourth_powers, moving, diverging, others_moved
