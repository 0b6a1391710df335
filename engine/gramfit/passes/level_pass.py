"""The call that estimators/ makes until it takes `accumulate_about_levels`."""

from collections.abc import Mapping

from gramfit.passes.accumulation import KernelPolicy
from gramfit.passes.gram_pass import GramPass
from gramfit.passes.origin import Origin
from gramfit.passes.reading.reader import Reader
from gramfit.sums.level_centres import LevelCentres
from gramfit.sums.levels import Levels
from gramfit_kernels.arrays import Floats


def LevelPass(
    reader: Reader,
    policy: KernelPolicy,
    centres: Floats,
    offsets: LevelCentres,
    levels: Mapping[int, Levels],
) -> GramPass:
    return GramPass(reader, policy, origin=Origin(centres, offsets, levels))
