"""The commands and their options, which are named as in Python."""

import argparse
import re
import sys
from collections.abc import Sequence

from gramfit.base.terminal import printable

TYPE_CHECKING = False  # Importing `typing` for this would slow `gramfit --help`.
if TYPE_CHECKING:
    from typing import Any, NoReturn


def _shard(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"(\d{1,9})/(\d{1,9})", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form I/N, such as 3/8")
    return int(match[1]), int(match[2])


def _setting(text: str) -> tuple[str, str | None]:
    """An empty value forgets the option, unless it has a meaning of its own."""
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name.replace("-", "_"), value if value or name in ("missing", "quote") else None


def _period(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def _flag(help: str) -> "dict[str, Any]":
    return {"action": "store_true", "default": None, "help": help}


def _value(metavar: str, help: str, **more: object) -> "dict[str, Any]":
    return {"metavar": metavar, "help": help, **more}


_OPTIONS = {
    "formula": _value("FORMULA", "the model of a new state"),
    "family": _value("NAME", "a generalised linear model: binomial, poisson or gamma"),
    "link": _value("NAME", "for binomial: logit (the default), probit or cloglog"),
    "where": _value("CONDITION", 'use only these rows: "fare > 0 and zone in [1, 2]"'),
    "weights": _value("COLUMN", "weigh the rows by this column or expression"),
    "weight_kind": _value(
        "KIND", "precision (1/variance; the default), absolute (known), or frequency (counts)"
    ),
    "by": _value("COLUMN", "one fit for each of its values; may be repeated", action="append"),
    "cluster": _value("COLUMN", "clustered errors; give twice for two-way", action="append"),
    "time": _value("PERIOD", "HAC errors by period: whole numbers, or 'trunc(t, \"hour\")'"),
    "periods": {
        "nargs": 2,
        "metavar": ("SHORTEST", "LONGEST"),
        "type": _period,
        "required": True,
        "help": "the range to search: numbers, or for times durations such as 1h 10d",
    },
    "harmonics": _value("N", "how many describe the cycle's shape (default: 1)", type=int),
    "half_life": _value("LENGTH", "halve a row's weight each time it ages so much by --time: 30d"),
    "max_gap": _value("LENGTH", "with --half-life, the longest gap in time that is no mistake"),
    "folds": _value("K", "keep sums by fold, for cross-validation", type=int),
    "fold_by": _value("COLUMN", "keep rows that share its value in one fold"),
    "per_file": _flag("keep sums by file, so that a file can be removed or rewritten"),
    "shard": _value("I/N", "read only share I of N, counting from 0", type=_shard),
    "duplicates": _value("WHAT", "for a file with the contents of another: skip or count"),
    "deleted": _value("WHAT", "for the rows of counted files that have vanished: keep or remove"),
    "missing_columns": _value("WHAT", "for a column that some files lack: error or null"),
    "allow_incomplete": _flag("solve although a shard or the end of an update is missing"),
    "se": _value("KIND", "standard errors: classical, HC0, HC1, HC2, HC3 or HAC"),
    "lags": _value("N", "how many periods HAC errors span (default: by Andrews' rule)", type=int),
    "penalty": _value("PENALTY", '"Ridge(0.1)", "Lasso(0.1)", "ElasticNet(0.1, 0.5)" or none'),
    "singletons": _value("WHAT", "for rows alone in a level of a fixed effect: drop or keep"),
    "json": _flag("print the result as JSON"),
    "all": _flag("print every term of a long table"),
    "plot": _value("FILE", "draw the fit to a .png, .svg or .pdf file"),
    "plot_kind": _value("KIND", "coefficients, event, fit, qq, residuals, smooths or spectrum"),
    "plot_x": _value("COLUMN", "draw against this column; twice for a map", action="append"),
    "plot_aspect": _value("ASPECT", "whether a map's axes share one scale: equal or auto"),
    "save": _value("STATE", "save the sums, to update, merge or predict with later"),
    "save_model": _value("MODEL", "save the finished fit, to show, predict or score with later"),
    "response": _value("NAME", "the response to use, if there are several"),
    "force": _flag("replace the output if it exists"),
    "keep": _value("COLUMN", "copy this column to the output; may be repeated", action="append"),
    "derivative": _value(
        "COLUMN", "give the prediction's derivative by this column", action="append"
    ),
    "terms": _value(
        "TERM", "predict from this term and the intercept; may be repeated", action="append"
    ),
    "scale": _value("SCALE", "with a family: response (the mean; the default) or link"),
    "residuals": _flag("add the residuals"),
    "interval": _value("KIND", "add limits: confidence or prediction"),
    "level": _value("P", "the interval's probability (default: 0.95)", type=float),
    "unseen": _value("WHAT", "for a level that the fit never saw: error (the default) or nan"),
    "filtered": _value("WHAT", "for a row that the model's filter rejects: nan or predict"),
    "csv": _value("NAME=VALUE", "an option for text files", action="append", type=_setting),
    "threads": _value("N", "how many to use (default: one a core)", type=int),
    "progress": {
        "action": argparse.BooleanOptionalAction,
        "help": "show a progress bar (default: on a terminal)",
    },
}

# Each group is passed whole to one function of the library.
ROWS = ("where", "weights", "weight_kind", "by", "cluster", "time")
SEARCHING = ("periods", "harmonics", "where", "weights", "weight_kind")
LISTING = ("duplicates", "missing_columns")
KEEPING = ("half_life", "max_gap", "folds", "fold_by", "per_file")
SOLVING = ("se", "lags", "penalty", "singletons")
OF_ONE_FIT = ("scale", "derivative", "terms", "interval", "level")
PREDICTING = (*OF_ONE_FIT, "keep", "residuals", "unseen", "filtered")
READING = ("csv", "threads", "progress")
_SHOWING = ("json", "all", "plot", "plot_kind", "plot_x", "plot_aspect")

_FORMULA = 'such as "fare ~ distance + C(zone)"'
_SUBMODEL = "a sub-model of the state's formula"
_SOURCES = "files, folders, patterns or URIs; - is standard input"
_STATE = "a file of saved sums"
_MODEL = "a saved model, or a state to solve"

_QUOTED = r"""'[^']*'|"[^"]*\""""
_TEXT_OPTIONS = (
    "format", "encoding", "delimiter", "quote", "decimal", "thousands", "date_format", "missing",
    "footer",
)  # fmt: skip
_PHRASES = {
    r" x=(?=[ .,]|$)": " plot_x=",
    r"\bfit\(\.\.\., (\S+)\)": r"`gramfit fit` with \1",
    r"\b(fit\(\)|fit_many)(?= on )|gramfit\.fit(?= finds)": "`gramfit fit`",
    r"Pass one of your own as functions=.*": "Functions of your own need Python.",
    r"Give it again, as in gramfit\.\w+\(path, functions=.*": "Use it from Python.",
    r"Accumulator\.path\(\), or cross_validate\(\)": "`gramfit solve`, on a state with folds=",
    r"\b(an|the) Accumulator\b": "a state",
    r"\buse remove\(\)": "use `gramfit remove`",
    r"\bas update_state does": "as `gramfit update` does",
    r"gramfit\.load(_model)?\(path\)(\.solve\(\))?, or (with )?": "",
    r"Set names=None, or names= on the command line": "Give --csv names=",
    r'periods=\("?([\w.]+)"?, "?(\w+)"?\)': r"--periods \1 \2",
    r"Write it as in Python:": "Write it as",
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, prog: str, description: str, **more: "Any") -> None:
        super().__init__(prog, description=description, allow_abbrev=False, **more)

    def error(self, message: str) -> "NoReturn":
        message = printable(re.sub(r"://\S+", "://...", message))  # A URI may hold credentials.
        self.exit(2, f"{self.prog}: {message}. See `{self.prog} --help`.\n")

    def add_options(self, *names: str) -> None:
        for name in names:
            self.add_argument(f"--{name.replace('_', '-')}", **_OPTIONS[name])

    def add_sources(self) -> None:
        self.add_argument("sources", nargs="+", metavar="SOURCE", help=_SOURCES)


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("gramfit", version("gramfit"))
        parser.exit()


def respelt(message: str) -> str:
    """A message of the library's, with its options and calls spelt as they are here."""

    def spell(match: re.Match[str]) -> str:
        name, value = match["name"], match["value"] or ""
        if name in _TEXT_OPTIONS:
            return f"--csv {name}={'' if value == 'None' else _for_shell(value)}"
        option = f"--{name.replace('_', '-')}"
        if value.startswith("["):
            return " ".join(f"{option} {_for_shell(each)}" for each in re.findall(_QUOTED, value))
        return option if value in ("", "True") else f"{option} {_for_shell(value)}"

    text, *quoted_formula = message.split("\n    ", 1)
    for python, shell in _PHRASES.items():
        text = re.sub(python, shell, text)
    value = rf"{_QUOTED}|\[(?:{_QUOTED}|, )+\]|True|None|-?\d+(?:\.\d+)?"
    names = "|".join([*_OPTIONS, *_TEXT_OPTIONS])
    option = rf"(?:[Tt]he csv option |(?<![^ ]))(?P<name>{names})=(?P<value>{value})?(?=[ .,;]|$)"
    return "\n    ".join([re.sub(option, spell, text), *quoted_formula])


def _for_shell(literal: str) -> str:
    if literal[:1] not in ("'", '"'):
        return literal.lower()
    return literal[1:-1] if re.fullmatch(r"[\w.:/-]+", literal[1:-1]) else literal


def parse(words: Sequence[str]) -> argparse.Namespace:
    """The arguments; an option that was not given is None. Exits after help or a usage error."""
    top, commands = _parsers()
    words = [re.sub(r"^--\w+", lambda name: name[0].replace("_", "-"), word) for word in words]
    if not words:
        top.print_help(sys.stderr)
        top.exit(2)
    name = top.parse_args(words[:1]).command if words[0] not in commands else words[0]
    if name is None:
        top.error("a command is needed")
    return commands[name].parse_intermixed_args(words[1:], argparse.Namespace(command=name))


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    top = _Parser(
        "gramfit",
        "Least squares on data of any size: fit it, update the fit, merge partial sums.",
        epilog='For example: gramfit fit "fare ~ distance + C(zone)" trips/*.parquet',
    )
    top.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = top.add_subparsers(dest="command", title="commands", metavar="COMMAND")

    def command(name: str, summary: str) -> _Parser:
        return commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )

    command("demo", "fit a noisy surface whose coefficients are known")
    command("compile", "compile every kernel now, so that later runs start at once")

    columns = command("columns", "describe each column of some data")
    columns.add_sources()
    columns.add_options("json", *READING)

    fit = command("fit", "fit a formula to data")
    fit.add_argument("formula", metavar="FORMULA", help=_FORMULA)
    fit.add_sources()
    fit.add_options("family", "link", *ROWS, *SOLVING, *_SHOWING, "save", "save_model")
    fit.add_options("force", *LISTING, *READING)

    search = command("periodogram", "find the period of a cycle")
    search.add_argument("formula", metavar="FORMULA", help='without the cycle, such as "mag ~ 1"')
    search.add_sources()
    search.add_argument("--time", required=True, metavar="COLUMN", help="each row's time")
    search.add_options(*SEARCHING, *LISTING, "json", "plot", *READING)
    search.set_defaults(plot_kind=None, plot_x=None, plot_aspect=None)

    update = command("update", "add to a state the files that it has not counted")
    update.add_argument("state", metavar="STATE", help=f"{_STATE}, which --formula creates")
    update.add_sources()
    update.add_options("formula", *ROWS, *KEEPING, "shard", *LISTING, "deleted", "json")
    update.add_options(*READING)

    remove = command("remove", "take files out of a state that was made with --per-file")
    remove.add_argument("state", metavar="STATE", help=_STATE)
    remove.add_argument("files", nargs="+", metavar="FILE", help="counted files, present or gone")

    merge = command("merge", "add states together")
    merge.add_argument("states", nargs="+", metavar="STATE", help="files of saved sums")
    merge.add_argument("-o", "--output", required=True, metavar="STATE", help="the new state")
    merge.add_options("duplicates", "force")

    solve = command("solve", "fit from a state, reading no data")
    solve.add_argument("state", metavar="STATE", help=_STATE)
    solve.add_argument(
        "--formula",
        action="append",
        help=f"{_SUBMODEL}; repeat it to choose among several by cross-validation",
    )
    solve.add_argument("--cross-validate", **_flag("score the model or penalty on the folds"))
    solve.add_options(*SOLVING, "allow_incomplete", *_SHOWING, "save_model", "force")

    show = command("show", "say what a state holds, or print a saved model")
    show.add_argument("state", metavar="FILE", help="a state or a saved model")
    show.add_options("json", "all")

    def using_model(name: str, summary: str) -> _Parser:
        parser = command(name, summary)
        parser.add_argument("state", metavar="MODEL", help=_MODEL)
        parser.add_sources()
        parser.add_argument("--formula", action="append", help=_SUBMODEL)
        parser.add_options(*SOLVING, "allow_incomplete", "response")
        return parser

    predict = using_model("predict", "write a model's predictions for some rows")
    predict.add_argument("-o", "--output", required=True, metavar="OUT", help="the file to write")
    predict.add_options(*PREDICTING, "force", *READING)

    score = using_model("score", "say how well a model predicts some rows")
    score.add_options("filtered", "json", *READING)
    return top, dict(commands.choices)
