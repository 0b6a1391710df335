"""The command's messages name its own options, and none of Python's."""

import re

import pytest

FIT = 'fit "y ~ x" data'


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"{FIT} --se hc9", "--se hc9 is unknown"),
        (f"{FIT} --missing-columns nul", "--missing-columns nul is unknown"),
        (f"{FIT} --threads 0", "--threads 0 is not"),
        (f"{FIT} --weight-kind absolute", '--weights "1/err**2"'),
        (f"{FIT} --cluster g,w", "--cluster g --cluster w."),
        (f"{FIT} --cluster g+w", "--cluster g --cluster w."),
        (f"{FIT} --family logit", "--family binomial and --link logit."),
        (f"{FIT} --penalty Ridge()", "`gramfit solve`"),
        ('fit "y ~ mine(x)" data', "need Python"),
        ("update new data", "Give --formula"),
        ('update new data --formula "y ~ bs(x, df=4)"', "`gramfit fit` finds"),
        ('update new data --formula "y ~ x" --fold-by g', "Add --folds 5"),
        ("solve state --se HC1", "`gramfit fit` with --se HC1"),
        ("remove state data/a.parquet", "subtract a state"),
    ],
)
def test_a_refusal_is_spelt_for_the_shell(command, frame, line, words):
    command(f"{FIT} --save state")
    message = command(line).err.split("\n")[0]
    assert words in message
    assert not re.search(r"Accumulator|\bfit\(|gramfit\.|(^| )(?!df|knots|domain)\w+=", message)


def test_the_text_under_a_mark_is_shown_as_typed(command, frame):
    assert "\n    x > 0 and level=3\n" in command(f'{FIT} --where "x > 0 and level=3"').err
