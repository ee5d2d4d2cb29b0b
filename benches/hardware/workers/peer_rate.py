"""Times another GPU denoiser on data that stays on the card, as the best of three calls.

Arguments: `two-kernels` or `ccpi`, then a shape such as 128,768,768.
"""

import importlib
import math
import sys

import two_kernels
from common import best_seconds, noisy_slabs

from . import ITERATIONS, WEIGHT, emit, parse_shape


def ccpi_rate(shape: tuple[int, int, int], weight: float) -> float:
    """PD_TV leaves its dual fields uninitialised, so its result is not compared with ours."""
    cupy = importlib.import_module("cupy")
    pd_tv = importlib.import_module("ccpi.filters.regularisersCuPy").PD_TV
    volume = cupy.asarray(noisy_slabs(shape))

    def run() -> None:
        pd_tv(volume, regularisation_parameter=weight, iterations=ITERATIONS)
        cupy.cuda.Device().synchronize()

    return math.prod(shape) * ITERATIONS / best_seconds(run)


def main() -> None:
    measure = {"two-kernels": two_kernels.voxel_iterations_per_second, "ccpi": ccpi_rate}[sys.argv[1]]
    slices, rows, columns = shape = parse_shape(sys.argv[2])
    rate = measure((slices, rows, columns), WEIGHT)
    emit(f"{rate / 1e9:.3g} G voxel-iterations/s.", shape=shape, voxel_iterations_per_second=rate)


if __name__ == "__main__":
    main()
