"""A model file as a whole: what all its fits share, and then one fit or many."""

from __future__ import annotations

import json

from gramfit.design import Design
from gramfit.estimators.estimates import Estimates
from gramfit.estimators.stack import Stack
from gramfit.expressions.user_functions import Functions
from gramfit.model_file.blocks import BlockReader, BlockWriter
from gramfit.model_file.many_fits import read_stack, write_stack
from gramfit.model_file.one_fit import FitReader, write_fit
from gramfit.passes.model import Model
from gramfit.state.container import MODEL
from gramfit.state.defaults import Defaults
from gramfit.state.encoding import refusing_damage
from gramfit.state.mutable_state import given_again
from gramfit.state.recipe import Recipe
from gramfit.state.state_file import PathLike, StateFile


def save(fitted: Estimates | Stack, path: PathLike) -> None:
    file, blocks = StateFile(path, MODEL), BlockWriter()
    if isinstance(fitted, Stack):
        model, defaults = fitted.problem.model, fitted.problem.defaults
        design, own = fitted.problem.sums.design, {"fits": write_stack(fitted, blocks)}
    else:
        model, defaults = fitted.model, fitted.defaults
        design, own = fitted.solution.sums.design, {"fit": write_fit(fitted, blocks)}
    header = {
        "design": json.loads(design.to_json()),
        "functions": Recipe.of(design.text, design.options, False, model.functions).functions,
        "csv": dict(defaults.csv),
        "missing_columns": defaults.missing_columns,
        **own,
        **blocks.contents(),
    }
    file.write_chunks(MODEL.to_chunks(header, blocks.blocks))


def load(path: PathLike, functions: Functions) -> Estimates | Stack:
    file = StateFile(path, MODEL)
    _, header, cursor = MODEL.parsed(file.read_bytes(), file.name)
    with refusing_damage(file.name):
        design = Design.from_json(json.dumps(header["design"]))
        model = Model(design, given_again(header["functions"], functions, "load_model"))
        blocks = BlockReader(header, cursor, design)
        defaults = Defaults().with_call_options(header["csv"], None, header.get("missing_columns"))
        reader = FitReader(model, defaults, blocks)
        return read_stack(header["fits"], reader) if "fits" in header else reader.fit(header["fit"])
