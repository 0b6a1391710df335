"""help() teaches every public call, and its examples are true."""

import doctest
import inspect

import pytest

import gramfit
from gramfit.sklearn import GramRegressor

PUBLIC = {name: getattr(gramfit, name) for name in gramfit.__all__} | {
    "GramRegressor": GramRegressor
}
METHODS = {
    f"{owner}.{name}": member
    for owner, kind in PUBLIC.items()
    if inspect.isclass(kind)
    for base in kind.__mro__
    if base.__module__.startswith("gramfit.")
    for name, member in vars(base).items()
    if inspect.isfunction(member) and not name.startswith("_")
}
CALLS = METHODS | {name: each for name, each in PUBLIC.items() if inspect.isfunction(each)}


def run(text, names):
    test = doctest.DocTestParser().get_doctest(text or "", names, "example", None, 0)
    assert doctest.DocTestRunner().run(test, clear_globs=False).failed == 0
    return test.globs


@pytest.mark.parametrize("name", PUBLIC)
def test_the_examples_print_what_they_say(name, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    names = run(PUBLIC[name].__doc__, run(gramfit.Fit.__doc__, {"gramfit": gramfit}))
    for label, method in METHODS.items():
        if label.startswith(f"{name}."):
            run(method.__doc__, names)


@pytest.mark.parametrize("name", CALLS)
def test_a_call_has_keywords_a_result_type_and_an_example(name):
    assert ">>>" in CALLS[name].__doc__
    signature = inspect.signature(CALLS[name])
    assert not {p.kind for p in signature.parameters.values()} & {inspect.Parameter.VAR_KEYWORD}
    assert signature.return_annotation not in ("Any", inspect.Signature.empty)
