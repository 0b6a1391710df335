import numpy as np
import pytest

import gramfit


def test_labels_keep_their_meaning_in_files_that_list_them_in_any_order(write, tmp_path):
    rng, means = np.random.default_rng(0), {"a": 1.0, "b": 3.0, "c": 7.0, "d": 15.0}
    for n in range(60):
        labels = rng.choice(list(means), 4).tolist()
        write(f"{n}.parquet", {"n": [n] * 4, "g": labels, "y": [means[g] for g in labels]})
    fit = gramfit.fit("y ~ 0 + g", tmp_path, where="y < 10")
    assert [fit[name] for name in fit.names] == pytest.approx([1, 3, 7])
