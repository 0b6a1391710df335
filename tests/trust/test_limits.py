"""Each stated limit is refused in a child process whose memory and processor time are capped."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from gramfit.base import limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")

# The caps are set once the libraries are loaded, and allow this much more for each attempt.
CHILD = """
import resource, sys, time
import numpy as np
import gramfit
from gramfit import Accumulator, fit, fit_many

def table(n, **columns):
    x = np.arange(n, dtype=np.float32)
    return {"y": x, "x": x, "id": np.arange(n, dtype=np.int32), **columns}

def joined(mark, form, count):
    return mark.join(form.format(i) for i in range(count))

def wide(n, count):
    return table(n, **{f"x{i}": np.arange(n) % (i + 2) for i in range(count)})

def text_file(cell):
    with open("rows.csv", "w") as file:
        print("y,x", f"1,{cell}", sep=chr(10), file=file)
    return "rows.csv"

def cap(kind, most):
    resource.setrlimit(kind, (int(most), resource.RLIM_INFINITY))

few = wide(9, 30)
for attempt in sys.argv[3:]:
    held = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
    cap(resource.RLIMIT_DATA, held + float(sys.argv[1]))
    cap(resource.RLIMIT_CPU, time.process_time() + float(sys.argv[2]))
    try:
        eval(attempt)
        print("no refusal", flush=True)
    except gramfit.GramfitError as error:
        print(" ".join(str(error).split()), flush=True)
"""

SMALL = {
    "fit('y ~ ' + 'x + ' * 10**6 + 'x', few)": "200,000",
    "fit('y ~ x', few, where='x' * 10**7)": "200,000",
    "fit('y ~ ' + '(' * 9999 + 'x' + ')' * 9999, few)": "50 levels",
    "fit('y ~ I(' + '-' * 9999 + 'x)', few)": "50 levels",
    "fit('y ~ ' + joined('*', 'x{}', 30), few)": "5,000 terms",
    "fit_many(joined('+', 'y{}', 5001) + ' ~ x', few)": "5,000",
    "fit('y ~ ' + joined(':', 'x{}', 21), few)": "20 factors",
    "fit('y ~ ' + joined(':', 'C(x{})', 13), few)": "12 categories",
    "fit('y ~ ' + joined('*', 'C(x{})', 8), few)": "128 combinations",
    "fit('y ~ fourier(x, 2000):fourier(id, 2000)', few)": "5,000",
    "fit('y ~ C(id)', table(10**6), threads=1)": "5,000",
    "Accumulator('y ~ C(id)').update(table(3000)) + "
    "Accumulator('y ~ C(id)').update(table(3000, id=-np.arange(3000)))": "5,000",
    "fit('y ~ ' + joined(':', 'x{}', 13), few)": "6,000 columns",
    "fit('y ~ poly(x, 21)', few)": "20",
    "fit('y ~ chebyshev(x, 501)', few)": "500",
    "fit('y ~ legendre(x, 10**9)', few)": "500",
    "fit('y ~ bs(x, degree=11)', few)": "10",
    "fit('y ~ fourier(x, 10**9)', few)": "2,500",
    "fit('y ~ poly(scale(x), scale(x1), scale(x2), 20)', few)": "too many terms",
    "fit('y ~ ' + joined('*', 'x{}', 12), few)": "too many terms",
    "fit('y ~ x | id + z', table(9000, z=np.arange(9000) % 6000), se='HC3')": "5,000",
    "Accumulator('y ~ x', folds=101)": "100",
    "Accumulator('y ~ x').update(text_file('2'), shard=(0, 100_001))": "100,000",
    "fit('y ~ x', few, threads=1025)": "1024",
    "Accumulator('y ~ fourier(x, 1500)', folds=100).update(few)": "4 GiB",
    "fit_many('y ~ fourier(x, 100)', table(10**5), by='id', threads=1)": "4 GiB",
    "fit('y ~ C(id):x', table(4000, id=np.arange(4000) % 2000), where='x < 0')": "no rows",
    "fit('y ~ C(x0):C(x1):C(id)', wide(800, 2))": "fewer than",
}
LARGE = {
    "fit_many('y ~ x', table(1_100_000), by='id', threads=1)": "1,000,000",
    "fit_many('y ~ x', table(1_100_000), by='id', se='HC1', threads=1)": "1,000,000",
    "fit('y ~ x | id', table(10_100_000), threads=1)": "10,000,000",
    "fit('y ~ x', text_file('1' * 10**8))": "64 MiB",
}


def check_refusals(attempts, folder, memory, seconds):
    command = [sys.executable, "-c", CHILD, str(memory), str(seconds), *attempts]
    child = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    answers = child.stdout.splitlines()
    assert child.returncode == 0, f"{[*attempts][len(answers)]}\n{child.stderr}"
    for (attempt, limit), answer in zip(attempts.items(), answers, strict=True):
        assert re.search(rf"\b{limit}\b", answer), (attempt, answer)


def test_a_huge_model_is_refused_within_caps(tmp_path):
    # The time allows for compiling the kernels.
    check_refusals(SMALL, tmp_path, memory=1e9, seconds=90)


@pytest.mark.slow
def test_huge_data_is_refused_within_caps(tmp_path):
    check_refusals(LARGE, tmp_path, memory=6e9, seconds=120)


def test_the_manual_states_every_limit():
    page = (Path(__file__).parents[2] / "docs/reference/limits.md").read_text("utf-8")
    stated = set(re.findall(r"\| ([\d,]+(?: .iB)?) \|", page))
    for name in filter(str.isupper, vars(limits)):
        value = getattr(limits, name)
        spellings = {f"{value:,}", f"{value / 2**20:g} MiB", f"{value / 2**30:g} GiB"}
        assert spellings & stated, name
