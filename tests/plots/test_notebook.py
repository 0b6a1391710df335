"""In a real Jupyter kernel, each plot is shown once."""

import base64
import io

import nbformat
import pytest
from matplotlib.image import imread
from nbclient import NotebookClient

SET_UP = (
    "import gramfit; rows = {'x': [0, 1, 2, 3, 5, 8], 'y': [1, 3, 4, 8, 6, 9]}; "
    "fit = gramfit.fit('y ~ x', rows)"
)
# Each cell, and how many pictures it shows.
WITHOUT_PYPLOT = [
    ("fit.plot()", 1),
    ("figure = fit.plot('fit', rows)", 1),
    ("figure", 1),
    ("1 + 1", 0),
    ("display(fit.plot())", 1),
    ("for kind in ('qq', 'residuals'): fit.plot(kind, rows)", 2),
    ("saved = fit.plot(path='a.png')", 0),
    ("fit.plot(path='a.png')", 1),
    ("gramfit.periodogram('y ~ 1', rows, time='x', periods=(3, 9)).plot()", 1),
    ("import pickle; pickle.loads(pickle.dumps(figure))", 1),
    ("import sys; assert 'matplotlib.pyplot' not in sys.modules", 0),
]
WITH_PYPLOT = [
    ("import matplotlib.pyplot as plt; fit.plot(ax=plt.subplots()[1])", 1),
    ("_, (a, b) = plt.subplots(2); fit.plot(ax=a); fit.plot('qq', rows, ax=b)", 1),
    ("_, a = plt.subplots(); fit.plot(ax=a); a.set_xlabel('mine');", 1),
    ("fit.plot(ax=plt.subplots()[1]); plt.show()", 1),
    ("fit.plot()", 1),
    ("fit.plot(); plt.plot([1, 2]);", 2),
    ("figure", 1),
    ("1 + 1", 0),
]
SHORT_THEN_TALL = "fit.plot('coefficients'); fit.plot('qq', rows)"


@pytest.mark.slow
def test_each_plot_is_shown_once(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    expected = WITHOUT_PYPLOT + WITH_PYPLOT
    sources = [SET_UP, *(source for source, _ in expected), SHORT_THEN_TALL]
    notebook = nbformat.v4.new_notebook(cells=[*map(nbformat.v4.new_code_cell, sources)])
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [cell.outputs for cell in notebook.cells[1:]]
    assert [each for own in outputs for each in own if each.output_type == "stream"] == []
    *pictures, both = (
        [each.data["image/png"] for each in own if "image/png" in each.data] for own in outputs
    )
    assert [*zip(sources[1:], map(len, pictures), strict=False)] == expected
    first, second = (len(imread(io.BytesIO(base64.b64decode(text)))) for text in both)
    assert first < second
