"""The rows and the models on which gramfit is compared with mgcv.

Run this file, with `Rscript` on the PATH, to make mgcv.json again. That one came from mgcv 1.9-4:
`gam(method="REML")`, or `bam(method="fREML")` for a family, with `bs="ps"` on the same knots.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

REFERENCES = Path(__file__).with_name("mgcv.json")
SHOWN = 12  # The first rows, whose fitted values and errors are kept.


def sample(n=600):
    random = np.random.RandomState(5)  # NumPy promises that this stream will never change.
    x, z, u, v = random.uniform(0, 1, (4, n))
    t, w = random.uniform(-48, 48, n), random.uniform(0.3, 3, n)
    g, f, h = (random.randint(0, count, n) for count in (3, 25, 4))
    mean = (
        np.sin(7 * x) * (1 + g / 2) + 2 * (z - 0.4) ** 2 * (1 + 3 * x) + np.cos(t * np.pi / 12) / 2
    )
    mean += u / 2 + np.sin(f) / 3
    return pa.table({
        "x": x, "z": z, "u": u, "v": v, "t": t, "w": w,
        "g": np.array(list("abc"))[g], "f": [f"f{i}" for i in f], "h": [f"h{i}" for i in h],
        "y": mean + random.normal(0, 0.4, n) / np.sqrt(w),
        "count": random.poisson(np.exp(mean / 2 + 1)),
        "won": (random.uniform(size=n) < 1 / (1 + np.exp(1 - mean))).astype(int),
        "cost": random.gamma(4, np.exp(mean / 2) / 4),
    })  # fmt: skip


X, Z = "s(x, domain=[0, 1])", "s(z, k=8, domain=[0, 1])"
PX, PZ = 's(x, bs="ps", k=20)', 's(z, bs="ps", k=8)'
KX, KXZ = "x=even(20)", "x=even(20), z=even(8)"
# gramfit's formula and options; then mgcv's formula, knots and further arguments.
CASES = {
    "one": (f"y ~ {X}", {}, f"y ~ {PX}", KX, ""),
    "several": (f"y ~ {X} + u + {Z} + g", {}, f"y ~ {PX} + u + {PZ} + g", KXZ, ""),
    "weights": (f"y ~ {X} + {Z}", {"weights": "w"}, f"y ~ {PX} + {PZ}", KXZ, "weights=w"),
    "straight": (
        f"y ~ {X} + s(u, domain=[0, 1])", {},
        f'y ~ {PX} + s(u, bs="ps", k=20)', f"{KX}, u=even(20)", "",
    ),
    # mgcv divides this penalty by its norm, 16.
    "given": ("y ~ s(x, sp=3, domain=[0, 1])", {}, f"y ~ {PX}", KX, "sp=48"),
    "levels": (f"y ~ {X}:g", {}, 'y ~ g + s(x, bs="ps", k=20, by=g)', KX, ""),
    "slope": (f"y ~ {X}:w", {}, 'y ~ s(x, bs="ps", k=20, by=w)', KX, ""),
    "cycle": (
        f"y ~ {X} + s(t, k=10, period=24)", {},
        f'y ~ {PX} + s(hour, bs="cp", k=10)', f"{KX}, hour=c(0, 24)", "",
    ),
    "surface": (
        "y ~ te(x, z, k=[9, 6], domain=[0, 1])", {},
        'y ~ te(x, z, bs="ps", k=c(9, 6), np=FALSE)', "x=even(9), z=even(6)", "",
    ),
    "banded": (
        "y ~ s(t, k=10, period=24) + te(x, z, k=[14, 18], domain=[0, 1]) + g", {},
        'y ~ s(hour, bs="cp", k=10) + te(x, z, bs="ps", k=c(14, 18), np=FALSE) + g',
        "x=even(14), z=even(18), hour=c(0, 24)", "",
    ),
    "cyclic surface": (
        "y ~ te(x, t, k=[9, 6], domain=[0, 1], period=24)", {},
        'y ~ te(x, hour, bs=c("ps", "cp"), k=c(9, 6), np=FALSE)', "x=even(9), hour=c(0, 24)", "",
    ),
    "effects": (f"y ~ {X} + u | f + h", {}, f"y ~ {PX} + u + f + h", KX, ""),
    "absolute": (
        f"y ~ {X}", {"weights": "w", "weight_kind": "absolute"},
        f"y ~ {PX}", KX, "weights=w, scale=1",
    ),
    "poisson": (
        f"count ~ {X} + {Z} + u", {"family": "poisson"},
        f"count ~ {PX} + {PZ} + u", KXZ, "family=poisson",
    ),
    "binomial": (
        f"won ~ {X} + g", {"family": "binomial"}, f"won ~ {PX} + g", KX, "family=binomial"
    ),
    "poisson effects": (
        f"count ~ {X} | f", {"family": "poisson"}, f"count ~ {PX} + f", KX, "family=poisson"
    ),
    "gamma": (f"cost ~ {X}", {"family": "gamma"}, f"cost ~ {PX}", KX, 'family=Gamma("log")'),
}  # fmt: skip

SCRIPT = """
suppressMessages(library(mgcv))
d <- read.csv(commandArgs(TRUE)[1], stringsAsFactors=TRUE)
d$hour <- d$t %% 24
even <- function(k) (-3:k) / (k - 3)
tight <- gam.control(epsilon=1e-11, newton=list(conv.tol=1e-10))
show <- function(fit) {
    p <- predict(fit, d[1:SHOWN, ], se.fit=TRUE)
    edf <- sapply(fit$smooth, function(s) sum(fit$edf[s$first.para:s$last.para]))
    for (v in list(p$fit, p$se.fit, edf, fit$sig2, coef(fit)[1])) cat(sprintf("%.9g", v), "\\n")
}
"""


def _remake():
    script = SCRIPT.replace("SHOWN", str(SHOWN))
    for _, options, formula, knots, more in CASES.values():
        call = 'bam(method="fREML"' if "family" in options else 'gam(method="REML"'
        given = ", ".join(filter(None, [formula, "data=d", f"knots=list({knots})", more]))
        script += f"show({call}, {given}, control=tight))\n"
    with tempfile.TemporaryDirectory() as folder:
        pyarrow.csv.write_csv(sample(), f"{folder}/rows.csv")
        Path(folder, "fit.R").write_text(script)
        said = subprocess.check_output(["Rscript", "fit.R", "rows.csv"], cwd=folder, text=True)
    lines = ([*map(float, line.split())] for line in said.splitlines())
    parts = ("fitted", "se", "edf", "dispersion", "intercept")
    rows = [f"{json.dumps(name)}: {json.dumps({p: next(lines) for p in parts})}" for name in CASES]
    REFERENCES.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    _remake()
