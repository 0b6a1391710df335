"""The pass that reduces rows to sums."""

from dataclasses import dataclass

from gramfit.passes.accumulation import Accumulation, KernelPolicy
from gramfit.passes.block_pass import BlockPass
from gramfit.passes.origin import Origin
from gramfit.passes.reading.reader import Reader
from gramfit.sums.sums import Sums
from gramfit_kernels import centres, sweep
from gramfit_kernels.arrays import Floats
from gramfit_kernels.compiling import warm


@dataclass(frozen=True)
class GramPass(BlockPass[Sums]):
    reader: Reader
    policy: KernelPolicy = KernelPolicy.BY_BATCH
    centres: Floats | None = None  # To keep if they suit the rows.
    origin: Origin | None = None  # To keep in any case.
    threads: int | None = 1  # For merging.

    def start(self, position: int) -> Accumulation:
        return Accumulation(self.reader, self.policy, position, self.centres, self.origin)

    def empty(self) -> Sums:
        return Sums(self.reader.design)

    def merge(self, total: Sums, part: Sums) -> Sums:
        return total.merge(part, threads=self.threads)

    def warm(self) -> None:
        warm(centres.choose, sweep.sweep)
