"""Saves the models that every later release must open, and what they answered when they were new.

The first release of a format version runs this, as `python -m tests.models.saved.making`.
"""

import json
from pathlib import Path

import gramfit
from gramfit.state.container import MODEL
from tests.models.cases import hard_fit, many_fits
from tests.prediction.kinds_of_fit import fit_of, rows_of

# Between them they use every part of the format.
ORDINARY = "bases", "two-way", "HAC", "elastic net", "instruments", "poisson", "gamma"
HARD = "far levels", "tiny residuals", "nearly collinear", "singletons"
MANY = "groups with HC3", "far groups", "responses with smooths"


def answers_of(model, rows):
    """Of many fits, those of the last."""
    fit = model[model.labels[-1]] if isinstance(model, gramfit.Fits) else model
    found = {name: fit.to_dict()[name] for name in ("names", "coef", "se", "p", "n", "se_kind")}
    return found | {"prediction": fit.predict_table(rows, unseen="nan")["prediction"].to_pylist()}


def forgetting_fit():
    sums = gramfit.Accumulator("y ~ x + g", time="t", half_life=30, cluster="firm")
    return sums.update(rows_of(0)).solve(), rows_of(1).to_pandas()


def main():
    folder = Path(__file__).with_name(f"version-{MODEL.version}")
    folder.mkdir(exist_ok=True)
    every = {kind: (fit_of(kind), rows_of(1).to_pandas()) for kind in ORDINARY}
    every |= {case: hard_fit(case) for case in HARD} | {case: many_fits(case) for case in MANY}
    every["half-life"] = forgetting_fit()
    lines = []
    for case, (model, rows) in every.items():
        name, rows = f"{case.replace(' ', '-')}.model", rows[:3].to_dict("list")
        model.save_model(folder / name)
        lines.append(json.dumps({"file": name, "rows": rows, "answers": answers_of(model, rows)}))
    (folder / "answers.jsonl").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
