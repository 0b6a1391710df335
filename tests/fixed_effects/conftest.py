import pytest

from gramfit.solve.fixed_effects import effects, iterative, products
from tests.inference.conftest import either_route, one_blas_thread  # noqa: F401


@pytest.fixture(params=["dummies", "conjugate gradients", "multigrid", "factorisation"])
def any_method(request, monkeypatch):
    """Makes the levels of a small panel count as many, or as badly connected too."""
    if request.param != "dummies":
        monkeypatch.setattr(effects, "_MOST_DUMMIES", 6)
        monkeypatch.setattr(effects, "_MOST_BESIDE_SPARSE", 6)
    if request.param == "conjugate gradients":
        monkeypatch.setattr(products, "_RUN_ENTRIES", 16)
        monkeypatch.setattr(products, "_MOST_KEPT_ENTRIES", 0)
    if request.param == "factorisation":
        monkeypatch.setattr(iterative, "_MULTIGRID_STEPS", 1)
    if request.param in ("multigrid", "factorisation"):
        monkeypatch.setattr(iterative, "_JACOBI_STEPS", 2)
        monkeypatch.setattr(iterative, "_MOST_JACOBI_STEPS", 2)
        monkeypatch.setattr(iterative, "_COARSEST", 4)
        monkeypatch.setattr(iterative, "_FORMED_AT_ONCE", 50)
        monkeypatch.setattr(iterative, "_BALANCED_SHARE", 0.3)
