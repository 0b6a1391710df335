"""The fits of several responses or groups in a model file."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gramfit.estimators.covariance import CLASSICAL, Covariances
from gramfit.estimators.estimator import Estimator
from gramfit.estimators.groups.fit_labels import FitLabels
from gramfit.estimators.groups.members import Groups, Members
from gramfit.estimators.groups.two_pass import TwoPassErrors
from gramfit.estimators.stack import FitArrays, Stack, Status
from gramfit.inference.covariance_types import Autocorrelated, covariance_type
from gramfit.inference.heteroskedastic import Meats
from gramfit.model_file.blocks import INTEGER, BlockReader, BlockWriter, Saved
from gramfit.model_file.one_fit import FitReader, write_fit, write_submodel
from gramfit.solve.groups.partition import Partition
from gramfit.solve.penalties import parse_penalty
from gramfit.state.encoding import count_from, list_of, require
from gramfit_kernels.arrays import Integers

_BY_TERM = ("coef", "se")
_BY_FIT = ("rss", "rss_scale", "r2", "digits", "df_resid", "df_inference")


def write_stack(stack: Stack, blocks: BlockWriter) -> Saved:
    problem, estimator, members = stack.problem, stack.estimator, stack.member
    covariance = estimator.covariance
    saved = {
        "sums": blocks.sums(problem.sums),
        "submodel": write_submodel(problem.model.design, problem.sums.design),
        "se_kind": covariance.name,
        "lags": covariance.lags if isinstance(covariance, Autocorrelated) else None,
        "penalty": estimator.penalty and repr(estimator.penalty),
        "singletons": estimator.singletons,
        "names": stack.names,
        **{name: blocks.array(getattr(stack.arrays, name)) for name in (*_BY_TERM, *_BY_FIT)},
        "n": blocks.array(stack.arrays.n, INTEGER),
        "status": blocks.array(stack.arrays.status, INTEGER),
        "statuses": [status.text for status in Status],
    }
    if not isinstance(members, Members):
        every = range(len(stack.labels.responses))
        return saved | {"responses": [write_fit(members((0, at)), blocks) for at in every]}
    far = members.groups.far_sums.items()
    return saved | {
        "far_groups": [[group, blocks.sums(sums)] for group, sums in far],
        "meats": _write_meats(members.two_pass, blocks) if members.two_pass else None,
    }


def _write_meats(errors: TwoPassErrors, blocks: BlockWriter) -> Saved:
    def written(meats: Covariances) -> Saved:
        assert isinstance(meats, Meats)
        return {
            "response": meats.response,
            "matrices": blocks.array(meats.matrices),
            "saturated": blocks.array(meats.saturated),
            "absent": None if meats.absent is None else blocks.array(meats.absent, INTEGER),
        }

    parts = [[*map(written, part)] for part in errors.parts]
    return {"parts": parts, "places": blocks.array(errors.places, INTEGER)}


def read_stack(saved: Saved, reader: FitReader) -> Stack:
    """Damage may raise any error."""
    problem, blocks = reader.problem(saved), reader.blocks
    design, names = problem.model.design, tuple(list_of(str, saved["names"]))
    covariance = covariance_type(saved["se_kind"], design.options, saved["lags"])
    penalty = parse_penalty(saved["penalty"] or "None")
    estimator = Estimator(covariance, penalty, singletons=saved["singletons"])
    partition = Partition(problem.sums) if design.by else None
    labels = FitLabels(design, partition)
    shape = len(partition) if partition else 1, len(labels.responses)
    by_text = {status.text: status for status in Status}
    statuses = np.array([by_text[text] for text in saved["statuses"]], np.uint8)
    arrays = FitArrays(
        **{name: blocks.array(saved[name], (*shape, len(names))) for name in _BY_TERM},
        **{name: blocks.array(saved[name], shape) for name in _BY_FIT},
        n=blocks.array(saved["n"], shape, INTEGER),
        status=statuses[blocks.array(saved["status"], shape, INTEGER)],
    ).finished()
    if partition is None:
        fits = {(0, at): reader.fit(each) for at, each in enumerate(saved["responses"])}
        require(len(fits) == shape[1], "it has the wrong number of fits")
        return Stack(problem, estimator, labels, names, arrays, fits.__getitem__)
    far = {count_from(group, shape[0] - 1): reader.sums(at) for group, at in saved["far_groups"]}
    from_sums, errors = estimator, None
    if covariance.needs_rows:
        from_sums = replace(estimator, covariance=CLASSICAL)
        errors = _read_meats(saved["meats"], covariance.name, shape[0], blocks)
    members = Members(Groups(problem, from_sums, partition, far), arrays.status, errors)
    return Stack(problem, estimator, labels, names, arrays, members)


def _read_meats(saved: Saved, kind: str, groups: int, blocks: BlockReader) -> TwoPassErrors:
    def read(own: Saved) -> Meats:
        matrices = blocks.array(own["matrices"])
        count, size, other = matrices.shape
        require(size == other, "a matrix is not square")
        absent = None
        if own["absent"] is not None:
            absent = blocks.array(own["absent"], (count, size), INTEGER) > 0
        saturated = blocks.array(own["saturated"], (count,))
        return Meats(kind, count_from(own["response"]), matrices, saturated, absent)

    parts = [[*map(read, part)] for part in saved["parts"]]
    places: Integers = blocks.array(saved["places"], (groups, 2), INTEGER)
    counts = np.array([min(len(each.matrices) for each in part) for part in parts], np.int64)
    part, system = places[places[:, 0] >= 0].T
    require(((system >= 0) & (system < counts[part])).all(), "a group's errors are missing")
    return TwoPassErrors(parts, places.astype(np.int32))
