"""Compares each blocked kernel's bits with the plain kernel's, and the plain kernel with the CPU.

Arguments: the device, then any number of shapes such as 200,500,517.
"""

import sys

import numpy as np
import stillvox
from common import noisy_slabs

from . import WEIGHT, emit, parse_shape

# Several launches of each blocked kernel, and some iterations left over.
ITERATIONS = 18
# A race may show in only some runs.
REPEATS = 3


def compare(device: str, shape: tuple[int, ...]) -> bool:
    volume, shown = noisy_slabs(shape), "×".join(map(str, shape))
    plain = stillvox.denoise(volume, WEIGHT, iterations=ITERATIONS, device=device, kernel="plain")
    on_the_cpu = stillvox.denoise(volume, WEIGHT, iterations=ITERATIONS, device="cpu")
    distance = float(np.abs(plain - on_the_cpu).max())
    emit(f"{shown}: plain is within {distance:.1e} of the CPU.", shape=shape, kernel="plain", distance=distance)
    agrees = bool(distance <= 1e-5 * np.abs(volume).max())

    # On an image the two blocked kernels are the same.
    for kernel in ("blocked", "blocked-large") if len(shape) == 3 else ("blocked",):
        try:
            denoiser = stillvox.Denoiser(WEIGHT, iterations=ITERATIONS, device=device, kernel=kernel)
        except ValueError as error:
            if "too small" not in str(error):
                raise
            emit(f"Skipped {kernel}: {error}.", shape=shape, kernel=kernel)
            continue
        results = (denoiser.run(volume) for _ in range(REPEATS))
        differing = max(int(np.count_nonzero(result.view(np.uint32) != plain.view(np.uint32))) for result in results)
        if denoiser.report is None or denoiser.report.kernels != [kernel]:
            sys.exit(f"{kernel} was asked for, and the report is {denoiser.report}")
        outcome = f"differs from plain in {differing} voxels" if differing else "has the same bits"
        emit(f"{kernel} {outcome}.", shape=shape, kernel=kernel, differing_voxels=differing)
        agrees &= differing == 0
    return agrees


if __name__ == "__main__":
    if not all([compare(sys.argv[1], parse_shape(text)) for text in sys.argv[2:]]):
        sys.exit("the kernels do not agree.")
