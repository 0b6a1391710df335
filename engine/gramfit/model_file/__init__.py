"""A fitted model as a file: the sums of its last pass, and whatever only its rows could give.

Loading solves those sums again. Every later release must read what this one writes, so the file
names each of its values, and `tests/models/saved` has examples that must keep their answers.
"""

from gramfit.model_file.header import load, save

__all__ = ["load", "save"]
