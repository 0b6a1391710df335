"""Labels that format version 1 spelt otherwise stay the levels that they were.

Run as a script by a release with that format, this saves the state that it reads.
"""

import uuid
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import gramfit

STATE = Path(__file__).with_name("version-1-labels.state")
KEYS = [uuid.uuid5(uuid.NAMESPACE_OID, name) for name in "ab"]


def rows():
    """A balanced design, in which y = 1 + 2·second key + 4·tea + 8·larger dose."""
    key, drink, dose = np.indices((2, 4, 2)).reshape(3, -1)
    return pa.table({
        "key": pa.array([KEYS[at].bytes for at in key], pa.uuid()),
        "drink": np.array(["caf\u00e9", "cafe\u0301", "tea", "tea"])[drink],
        "dose": np.array([0.1, 0.2], "f4")[dose],
        "y": 1.0 + 2 * key + 4 * (drink > 1) + 8 * dose,
    })  # fmt: skip


def test_uuids_accents_and_float32_levels_join_those_of_new_rows():
    fit = gramfit.load(STATE).update(rows()).solve()
    assert (fit.n, fit.names[2:]) == (32, ("drink[T.tea]", "C(dose)[T.0.2]"))
    assert fit.names[1] == f"key[T.{max(KEYS)}]"
    assert fit.predict(rows()) == pytest.approx(rows()["y"].to_numpy())


if __name__ == "__main__":
    stored = rows().set_column(0, "key", rows()["key"].cast(pa.binary(16)))  # As Parquet gave it.
    gramfit.Accumulator("y ~ key + drink + C(dose)").update(stored).save(STATE)
