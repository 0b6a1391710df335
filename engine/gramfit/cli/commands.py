"""What each command does: arguments to calls of the library, and results to standard output."""

import os
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import gramfit
from gramfit.api.accumulator import state_of
from gramfit.api.result import Fit
from gramfit.api.update_state import update_state
from gramfit.base.phrases import listed
from gramfit.cli.arguments import (
    KEEPING,
    LISTING,
    OF_ONE_FIT,
    PREDICTING,
    READING,
    ROWS,
    SEARCHING,
    SOLVING,
    respelt,
)
from gramfit.cli.demo import demonstrate
from gramfit.cli.outputs import begins_with, check_output
from gramfit.cli.printing import print_json, print_result, say, say_with_counts, tell
from gramfit.display.plots import KINDS_WITH_ROWS, check_kind
from gramfit.display.plots.canvas import Canvas
from gramfit.errors import FormulaError, GramfitError
from gramfit.formula import parse_formula
from gramfit.inference.covariance_types import covariance_type
from gramfit.solve.penalties import parse_penalty
from gramfit.state.container import MODEL
from gramfit.state.describing import gaps_in, plain_values
from gramfit.state.state_file import StateFile
from gramfit_kernels.compiling import before_compiling

_ONE_FIT = (
    "{} takes one fit, not several. Use one response, one alpha, and --where in place of --by."
)


def perform(arguments: Namespace) -> None:
    def explain_wait() -> None:
        if not explained:
            explained.append(True)
            tell("Compiling kernels for this processor. They are cached for later runs.")

    explained: list[bool] = []
    before_compiling.append(explain_wait)
    try:
        _COMMANDS[arguments.command](arguments)
    finally:
        before_compiling.remove(explain_wait)


def _demo(arguments: Namespace) -> None:
    for line in demonstrate():
        print(line, flush=True)


def _compile(arguments: Namespace) -> None:
    files = gramfit.compile()
    folders = sorted({str(file.parent) for file in files})
    say(f"{len(files)} kernels are cached in {' and '.join(folders)}.")


def _columns(arguments: Namespace) -> None:
    found = gramfit.columns(_source(arguments), **_given(arguments, *READING))
    if arguments.json:
        print_json(found.to_dict())
    else:
        say(respelt(str(found)))


def _fit(arguments: Namespace) -> None:
    options = _given(arguments, *ROWS, *SOLVING, *LISTING, *READING, "save")
    several = _is_several(arguments.formula, arguments.by)
    _check_outputs(arguments, arguments.sources, several)
    options |= _given(arguments, "family", "link")
    if several and options.keys() & {"family", "link"}:
        raise GramfitError(_ONE_FIT.format("--family"))
    function: Any = gramfit.fit_many if several else gramfit.fit
    result = function(arguments.formula, _source(arguments), **options)
    if arguments.save_model is not None:
        result.save_model(arguments.save_model)
    print_result(result, as_json=arguments.json, every_term=arguments.all)
    if arguments.plot is not None:
        source = None if "-" in arguments.sources else _source(arguments)
        _draw(result, arguments, source, **_given(arguments, *READING))


def _periodogram(arguments: Namespace) -> None:
    _check_outputs(arguments, arguments.sources)
    options = _given(arguments, "time", *SEARCHING, *LISTING, *READING)
    result = gramfit.periodogram(arguments.formula, _source(arguments), **options)
    print_result(result, as_json=arguments.json, every_term=False)
    if arguments.plot is not None:
        result.plot(path=arguments.plot)


def _update(arguments: Namespace) -> None:
    options = _given(arguments, "formula", "shard", *ROWS, *KEEPING, *READING)
    options |= _given(arguments, *LISTING, "deleted")
    sums = update_state(arguments.state, _source(arguments), **options)
    if arguments.json and sums.last_update is not None:
        print_json(sums.last_update._asdict() | {"state": plain_values(state_of(sums))})
    else:
        say(sums.last_update)


def _remove(arguments: Namespace) -> None:
    with StateFile(arguments.state).locked():
        sums = gramfit.load(arguments.state)
        for file in arguments.files:
            sums.remove(file)
        sums.save(arguments.state)
    say(sums.describe())


def _merge(arguments: Namespace) -> None:
    check_output(arguments.output, arguments.states, may_replace=bool(arguments.force))
    merged = gramfit.merge(map(gramfit.load, arguments.states), duplicates=arguments.duplicates)
    merged.save(arguments.output)
    say(merged.describe())
    _warn_of_gaps(merged)


def _solve(arguments: Namespace) -> None:
    _check_outputs(arguments, [arguments.state])
    result = _solved(gramfit.load(arguments.state), arguments, arguments.cross_validate)
    if arguments.save_model is not None:
        model = result if isinstance(result, gramfit.Fits) else _one_fit(result, "--save-model")
        model.save_model(arguments.save_model)
    print_result(result, as_json=arguments.json, every_term=arguments.all)
    if arguments.plot is None:
        return
    if isinstance(result, gramfit.CrossValidation) and arguments.plot_kind is None:
        result.plot(path=arguments.plot)
    else:
        _draw(_one_fit(result, "--plot"), arguments)


def _draw(fit: Fit, arguments: Namespace, source: object = None, **reading: Any) -> None:
    options = {"x": arguments.plot_x, "aspect": arguments.plot_aspect, "path": arguments.plot}
    fit.plot(arguments.plot_kind, source, **options, **reading)


def _show(arguments: Namespace) -> None:
    if begins_with(arguments.state, MODEL.magic):
        model = gramfit.load_model(arguments.state)
        print_result(model, as_json=arguments.json, every_term=arguments.all)
    elif arguments.json:
        print_json(plain_values(state_of(gramfit.load(arguments.state))))
    else:
        say(gramfit.load(arguments.state).describe())


def _predict(arguments: Namespace) -> None:
    may_replace = arguments.force or begins_with(arguments.output, b"PAR1")
    check_output(arguments.output, [arguments.state, *arguments.sources], may_replace=may_replace)
    source, options = _source(arguments), _given(arguments, *PREDICTING, *READING)
    if len(arguments.derivative or ()) == 1:  # Several are refused, as in Python.
        options["derivative"] = arguments.derivative[0]
    model = _model(arguments, options)
    for name in OF_ONE_FIT:
        if name in options and isinstance(model, gramfit.Fits):
            raise GramfitError(
                "Predictions by group have no intervals, derivatives or choice of terms. Leave out "
                f"--{name}, or fit one group, with --where in place of --by."
            )
    counts = model.predict_to(source, arguments.output, **options)
    say_with_counts(counts, counts)


def _score(arguments: Namespace) -> None:
    source, options = _source(arguments), _given(arguments, "filtered", *READING)
    score = _model(arguments, options).score(source, **options)
    if arguments.json:
        print_json(score.to_dict())
    else:
        say_with_counts(score, score.counts)


def _model(arguments: Namespace, options: dict[str, Any]) -> "Fit | gramfit.Fits":
    """What a saved model or a state predicts with. Fits by group put a response in `options`."""
    if begins_with(arguments.state, MODEL.magic):
        for name in _given(arguments, "formula", *SOLVING, "allow_incomplete"):
            raise GramfitError(
                f"{arguments.state} is a saved model, which is solved already. Leave out "
                f"--{name.replace('_', '-')}, or give a state, as `gramfit fit --save` writes."
            )
        result = gramfit.load_model(arguments.state)
    else:
        sums = gramfit.load(arguments.state)
        recipe = state_of(sums).recipe
        saved = (covariance_type(se, recipe.options) for se in recipe.defaults.se)
        has_interval = "interval" in options and not recipe.options.by
        if any(covariance.needs_rows for covariance in saved) and not has_interval:
            arguments.se = arguments.se or "classical"  # Only an interval depends on the errors.
        result = _solved(sums, arguments)
    if not isinstance(result, gramfit.Fits):
        result = _one_fit(result, arguments.command)
    responses = (result.response,) if isinstance(result, Fit) else result.responses
    response = arguments.response or (None if responses[1:] else responses[0])
    if response not in responses:
        raise GramfitError(
            f"{arguments.command} takes one response, of {listed(responses)}. Choose it with "
            "--response."
        )
    if isinstance(result, Fit):
        return result
    if not result.by:
        return result[response]
    options["response"] = response
    return result


def _solved(sums: "gramfit.Accumulator", arguments: Namespace, cross_validate: bool = False) -> Any:
    """A Fit or Fits; given a choice, a CrossValidation, or with no folds a PenaltyPath."""
    options = _given(arguments, *SOLVING, "allow_incomplete")
    if arguments.allow_incomplete:
        _warn_of_gaps(sums)
    formula, *others = arguments.formula or [None]
    penalty = options.get("penalty")
    choice_of_alpha = penalty is not None and not isinstance(penalty.alpha, float)
    kept = state_of(sums).recipe.options
    if cross_validate or others or choice_of_alpha:
        for name in options.keys() & {"se", "lags"}:
            raise FormulaError(f"--{name} does not apply to a choice among models. Leave it out.")
        options.pop("singletons", None)  # Such models have no fixed effects.
        if not (cross_validate or others or kept.folds):
            return sums.path(formula=formula, **options)
        return sums.cross_validate(arguments.formula, **options)
    several = _is_several(formula or sums.formula, kept.by)
    return (sums.solve_many if several else sums.solve)(formula, **options)


def _one_fit(result: Any, purpose: str) -> Fit:
    fit = getattr(result, "fit", result)  # Cross-validation has chosen one.
    if not isinstance(fit, Fit):
        raise GramfitError(_ONE_FIT.format(purpose))
    return fit


def _is_several(formula: str, by: Sequence[str] | None) -> bool:
    return bool(by) or len(parse_formula(formula).responses) > 1


def _warn_of_gaps(sums: "gramfit.Accumulator") -> None:
    if gaps := gaps_in(state_of(sums).ledger):
        tell(f"The state is incomplete: {'; '.join(gaps)}.")


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """The options that were typed, so that the library's defaults apply to the others."""
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if "csv" in given:
        given["csv"] = dict(given["csv"])
    if "penalty" in given:
        given["penalty"] = parse_penalty(given["penalty"])
    return given


def _source(arguments: Namespace) -> Any:
    if arguments.sources.count("-") > 1:
        raise GramfitError("Standard input can be read only once. Give `-` once.")
    return arguments.sources[0] if len(arguments.sources) == 1 else arguments.sources


def _check_outputs(arguments: Namespace, inputs: list[str], several: bool = False) -> None:
    """Refuse now what would otherwise fail after a long fit."""
    options: dict[str, str] = {}  # By the file that each names.
    for name in ("save", "save_model", "plot"):
        if (path := getattr(arguments, name, None)) is not None:
            option, file = f"--{name.replace('_', '-')}", os.path.realpath(os.path.expanduser(path))
            if options.setdefault(file, option) != option:
                raise GramfitError(f"{option} and {options[file]} name the same file. Change one.")
            check_output(path, inputs, may_replace=name == "plot" or bool(arguments.force))
    if arguments.plot is None:
        if arguments.plot_kind or arguments.plot_x or arguments.plot_aspect:
            raise GramfitError("There is no file to draw to. Add --plot FILE.")
        return
    if several:
        raise GramfitError(_ONE_FIT.format("--plot"))
    check_kind(arguments.plot_kind)
    if arguments.plot_kind in KINDS_WITH_ROWS and "-" in getattr(arguments, "sources", "-"):
        raise GramfitError(
            f"A {arguments.plot_kind} plot reads the rows again, which a state or standard input "
            "cannot give. Use `gramfit fit` on files."
        )
    Canvas(None, arguments.plot, arguments.plot_aspect)  # Needs matplotlib, and a picture's name.


_COMMANDS = {
    "demo": _demo,
    "compile": _compile,
    "columns": _columns,
    "fit": _fit,
    "periodogram": _periodogram,
    "update": _update,
    "remove": _remove,
    "merge": _merge,
    "solve": _solve,
    "show": _show,
    "predict": _predict,
    "score": _score,
}
