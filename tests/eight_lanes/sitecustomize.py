"""On PYTHONPATH, this gives the kernels AVX-512's eight lanes on any processor.

LLVM splits the vectors to fit. The cache cannot tell, so set NUMBA_CACHE_DIR to a fresh folder.
"""

import importlib
from unittest import mock

from numba import config

with mock.patch.object(config, "CPU_FEATURES", "+avx512f"):
    importlib.import_module("gramfit_kernels.vectors")
