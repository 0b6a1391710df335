"""Print gramfit's and QR's correct digits on NIST's linear regression sets."""

import json

import numpy as np
from scipy.linalg import solve_triangular

import gramfit
from datasets import reference_data


def digits(coef, certified):
    truth = np.array(certified, float)
    return min(15.0, -np.log10(np.abs(coef / truth - 1).max() + 1e-300))


def by_qr(path, about):
    rows = np.genfromtxt(path, delimiter=",", names=True)
    inputs = [rows[name] for name in rows.dtype.names if name != "y"]
    powers = [x**power for x in inputs for power in range(1, (about["degree"] or 1) + 1)]
    q, r = np.linalg.qr(np.column_stack([np.ones(len(rows))] * about["intercept"] + powers))
    return solve_triangular(r, q.T @ rows["y"])


if __name__ == "__main__":
    folder = reference_data("nist")
    ceilings = json.loads((folder / "ceiling.json").read_text())
    print("| Set | gramfit | QR | Ceiling |\n| --- | --: | --: | --: |")
    for name, about in json.loads((folder / "certified.json").read_text()).items():
        path = folder / f"{name}.csv"
        fits = gramfit.fit(about["formula"], path).coef, by_qr(path, about)
        figures = [
            *(digits(coef, about["coef"]) for coef in fits),
            ceilings[name]["float64_inputs"],
        ]
        print(f"| {name} | {' | '.join(f'{figure:.1f}' for figure in figures)} |")
