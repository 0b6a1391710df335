"""The reference page keeps up with the code."""

import re
from pathlib import Path

import gramfit

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"


def test_the_reference_has_every_public_name():
    code = " ".join(re.findall(r"`[^`]+`", PAGE.read_text("utf-8")))
    members = [name for kind in (gramfit.Fit, gramfit.Accumulator) for name in dir(kind)]
    public = {name for name in (*gramfit.__all__, *members) if not name.startswith("_")}
    assert public - set(re.findall(r"\w+", code)) == set()
