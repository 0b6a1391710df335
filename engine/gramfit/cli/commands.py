"""What each command does: arguments to calls of the library, and results to standard output."""

import json
import sys
from argparse import Namespace
from typing import Any

import gramfit
from gramfit.cli.arguments import KEEPING, PREDICTING, READING, ROWS, SOLVING
from gramfit.cli.outputs import check_output
from gramfit.errors import FormulaError, GramfitError
from gramfit.formula import Call, constant_value, parse_expression, parse_formula
from gramfit.report import as_dict, as_text
from gramfit.report.plain import plain
from gramfit.result import Fit
from gramfit.terminal import printable_lines
from gramfit_kernels.compiling import before_compiling

_PENALTIES = ("Ridge", "Lasso", "ElasticNet")


def perform(arguments: Namespace) -> None:
    def explain_wait() -> None:
        if not explained:
            explained.append(True)
            _tell("Compiling kernels for this processor. They are cached for later runs.")

    explained: list[bool] = []
    before_compiling.append(explain_wait)
    try:
        _COMMANDS[arguments.command](arguments)
    finally:
        before_compiling.remove(explain_wait)


def _demo(arguments: Namespace) -> None:
    from gramfit.demo import demonstrate

    for line in demonstrate():
        print(line, flush=True)


def _fit(arguments: Namespace) -> None:
    options = _given(arguments, *ROWS, *SOLVING, *READING, "save")
    _check_plot(arguments, [*arguments.sources])
    if arguments.save is not None:
        check_output(arguments.save, arguments.sources, may_replace=bool(arguments.force))
    several = arguments.by or len(parse_formula(arguments.formula).responses) > 1
    function: Any = gramfit.fit_many if several else gramfit.fit
    result = function(arguments.formula, _source(arguments), **options)
    _print(result, arguments)


def _update(arguments: Namespace) -> None:
    from gramfit.updating import update_state

    options = _given(arguments, "formula", "shard", *ROWS, *KEEPING, *READING)
    _say(update_state(arguments.state, _source(arguments), **options).last_update)


def _merge(arguments: Namespace) -> None:
    check_output(arguments.output, arguments.states, may_replace=bool(arguments.force))
    merged = gramfit.merge(map(gramfit.load, arguments.states))
    merged.save(arguments.output)
    _say(merged.describe())


def _solve(arguments: Namespace) -> None:
    _check_plot(arguments, [arguments.state])
    _print(_solved(arguments), arguments)


def _show(arguments: Namespace) -> None:
    _say(gramfit.load(arguments.state).describe())


def _predict(arguments: Namespace) -> None:
    inputs = [arguments.state, *arguments.sources]
    check_output(arguments.output, inputs, may_replace=bool(arguments.force))
    options = _given(arguments, *PREDICTING, *READING)
    _say(_solved(arguments).predict_to(_source(arguments), arguments.output, **options))


def _solved(arguments: Namespace) -> Any:
    formula = arguments.formula[0] if arguments.formula else None
    return gramfit.load(arguments.state).solve(formula, **_given(arguments, *SOLVING))


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """The options that were typed, so that the library's defaults apply to the others."""
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    if "csv" in given:
        given["csv"] = dict(given["csv"])
    if "penalty" in given:
        given["penalty"] = _penalty(given["penalty"])
    return given


def _penalty(text: str) -> Any:
    call = parse_expression(text)
    if isinstance(call, Call) and call.function in _PENALTIES:
        keywords = {name: constant_value(value) for name, value in call.keywords}
        try:
            return getattr(gramfit, call.function)(*map(constant_value, call.arguments), **keywords)
        except TypeError:
            pass
    raise FormulaError(
        f"--penalty {text!r} is not understood. Write it as in Python: "
        '"Ridge(0.1)", "Lasso(0.1)" or "ElasticNet(0.1, l1_ratio=0.5)".'
    )


def _source(arguments: Namespace) -> Any:
    if arguments.sources.count("-") > 1:
        raise GramfitError("Standard input can be read only once. Give `-` once.")
    return arguments.sources[0] if len(arguments.sources) == 1 else arguments.sources


def _check_plot(arguments: Namespace, inputs: list[str]) -> None:
    if arguments.plot is not None:
        check_output(arguments.plot, inputs, may_replace=True)


def _print(result: Any, arguments: Namespace) -> None:
    if arguments.json:
        values = as_dict(result) if isinstance(result, Fit) else plain(result.to_dict())
        print(json.dumps(values, allow_nan=False))
    elif isinstance(result, Fit):
        print(as_text(result, every_term=bool(arguments.all), for_shell=True))
    else:
        _say(result)


def _say(result: object) -> None:
    print(printable_lines(str(result)))


def _tell(message: str) -> None:
    print("gramfit:", printable_lines(message), file=sys.stderr, flush=True)


_COMMANDS = {
    "demo": _demo,
    "fit": _fit,
    "update": _update,
    "merge": _merge,
    "solve": _solve,
    "show": _show,
    "predict": _predict,
}
