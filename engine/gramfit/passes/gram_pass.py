"""The pass that reduces rows to sums."""

from collections.abc import Iterable
from dataclasses import dataclass

from gramfit.passes.accumulate import Accumulation, KernelPolicy
from gramfit.passes.reading.reader import Reader
from gramfit.sources.piece import Batch, Request
from gramfit.sums.sums import Sums
from gramfit_kernels import centres, sweep
from gramfit_kernels.arrays import Floats
from gramfit_kernels.compiling import warm


@dataclass(frozen=True, slots=True)
class GramPass:
    reader: Reader
    care: KernelPolicy = KernelPolicy.BY_BATCH
    centres: Floats | None = None

    @property
    def request(self) -> Request:
        return self.reader.request

    def empty(self) -> Sums:
        return Sums(self.reader.design)

    def reduce(self, batches: Iterable[Batch], position: int) -> Sums:
        tally, screen = Accumulation(self.reader, self.care, position, self.centres), False
        for batch in batches:
            block = self.reader.read(batch, screen=screen)
            if not tally.add(block):
                screen = True  # Where there was one NaN, there are likely more.
                block = self.reader.read(batch)
                tally.add(block)
            if block.count < block.size:
                tally.count_dropped(block)
        return tally.finish()

    def merge(self, total: Sums, part: Sums) -> Sums:
        return total.merge(part)

    def warm(self) -> None:
        warm(centres.choose, sweep.sweep)
