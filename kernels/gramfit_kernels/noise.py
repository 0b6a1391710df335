"""The norms of the rounding errors in a basis's functions, for a stack of systems."""

from gramfit_kernels.arrays import Floats, Indices
from gramfit_kernels.compiling import kernel


@kernel("f8[2] i4[2] f8[2] i4[2] i4[1] f8[1] f8[1] f8[1] f8[2]!")
def of_values(
    norms: Floats,
    variables: Indices,
    powers: Floats,
    divided: Indices,
    splines: Indices,
    relative: Floats,
    centres: Floats,
    absolute: Floats,
    out: Floats,
) -> None:
    """First-order propagation of errors of up to relative·|value| + absolute in each variable.

    Function j has each of variables[:, j] to a power, and is function divided[:, j] without one of
    them; splines[j] is a local variable that it also depends on. A value is z + its centre.
    """
    for system in range(len(norms)):
        for j in range(norms.shape[1]):
            error = 2 * relative[splines[j]] * norms[system, j]
            for n in range(len(variables)):
                v, lower = variables[n, j], norms[system, divided[n, j]]
                size = norms[system, j] + abs(centres[v]) * lower
                error += powers[n, j] * (relative[v] * size + absolute[v] * lower)
            out[system, j] = error
