"""The reference pages keep up with the signatures and the commands."""

import inspect
import re
from pathlib import Path

import pytest

import gramfit
from gramfit.cli.arguments import _parsers

FOLDER = Path(__file__).resolve().parents[1] / "docs" / "reference"
PYTHON, COMMANDS = ((FOLDER / f"{n}.md").read_text("utf-8") for n in ("python", "command-line"))
INTRO, FIT, ACCUMULATOR = (re.split(r"^## .*", PYTHON, flags=re.MULTILINE)[n] for n in (1, 2, 3))
SHARED = set(re.findall(r"`(\w+)`", INTRO.partition("these keywords")[2]))


def public(owner):
    return {name: getattr(owner, name) for name in dir(owner) if not name.startswith("_")}


def code_in(text):
    return " ".join(re.findall(r"`[^`]+`", text))


def calls():
    """Each public call, with the section that shows it."""
    for owner, text in ((gramfit, INTRO), (gramfit.Fit, FIT), (gramfit.Accumulator, ACCUMULATOR)):
        for name, member in public(owner).items():
            if inspect.isfunction(member):
                yield pytest.param(name, member, text, id=f"{owner.__name__}.{name}")
    yield pytest.param("Accumulator", gramfit.Accumulator, ACCUMULATOR, id="Accumulator")


def test_the_reference_has_every_public_name():
    owners = (gramfit, gramfit.Fit, gramfit.Accumulator)
    names = {name for owner in owners for name in public(owner)}
    assert names - set(re.findall(r"\w+", code_in(PYTHON))) == set()


@pytest.mark.parametrize(("name", "call", "text"), [*calls()])
def test_a_call_is_shown_with_its_parameters_in_order(name, call, text):
    (shown,) = re.findall(rf"`{name}\(([^)]*)\)`", text)
    shown = re.findall(r"\w+", shown)
    parameters = [each for each in inspect.signature(call).parameters if each != "self"]
    assert [each for each in parameters if each in shown or each not in SHARED] == shown


def test_every_shared_keyword_is_a_parameter():
    every = [each.values[1] for each in calls()] + [gramfit.Fits.predict]
    assert SHARED - {name for call in every for name in inspect.signature(call).parameters} == set()


def test_every_command_is_listed_and_every_option_is_a_keyword_or_explained():
    commands, code = _parsers()[1], code_in(COMMANDS)
    assert [name for name in commands if not re.search(rf"`{name}[ `]", code)] == []
    keywords = set(re.findall(r"\w+", code_in(PYTHON)))
    for parser in commands.values():
        for option in re.findall(r"--(?!no-)([\w-]+)", parser.format_help()):
            assert option.replace("-", "_") in keywords or f"--{option}" in code, option
