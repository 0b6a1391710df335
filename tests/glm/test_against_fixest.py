"""Values from fixest 0.14.2: `feglm` with glm.tol = 1e-12 and fixef.tol = 1e-11, restarted once.

Each list has the coefficients; their errors with `vcov = "iid", ssc = ssc(K.adj = FALSE)`, with
`"hetero"` and with `~firm`; the deviance; and the log-likelihood.
"""

import pytest

import gramfit
from tests.glm.rows import sample

FIXEST = [
    ("hit ~ x + z | firm + year", {"family": "binomial"}, [
        0.551613574593, -0.293229134466, 0.0820898856629, 0.309264528079, 0.0838768601534,
        0.316809635232, 0.0604466545857, 0.362252804543, 752.026377243, -376.013188621,
    ]),
    ("count ~ x + z + offset(log(exposure)) | firm + year", {"family": "poisson"}, [
        0.736682794284, -0.60783022139, 0.0317254256293, 0.102176289228, 0.0660108790596,
        0.198269655336, 0.0556083391103, 0.208101325139, 1614.87436763, -1251.60550361,
    ]),
    ("count ~ x + z | firm^g", {"family": "poisson", "weights": "w"}, [
        0.782487046989, -0.253630061481, 0.0211717995587, 0.069640066903, 0.0787580439294,
        0.239376877846, 0.0723629363755, 0.303599985647, 4011.8390856, -3134.83768374,
    ]),
]  # fmt: skip


@pytest.mark.parametrize(("formula", "options", "expected"), FIXEST)
def test_fixed_effects_agree_with_fixest(formula, options, expected):
    errors = {}, {"se": "HC1"}, {"cluster": "firm"}
    fit, robust, clustered = (gramfit.fit(formula, sample(), **options, **each) for each in errors)
    found = [*fit.coef, *fit.se, *robust.se, *clustered.se, fit.deviance, fit.loglik]
    assert found == pytest.approx(expected, rel=1e-8)
