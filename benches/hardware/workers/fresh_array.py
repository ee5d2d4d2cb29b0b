"""Times denoising from a NumPy array into a new one, as `stillvox.denoise` does it, and checks each result."""

import argparse
import dataclasses
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import stillvox
from common import noisy_slabs
from numpy.typing import NDArray

from . import ITERATIONS, WEIGHT, emit, parse_shape

REPEATS = 2
# Enough voxels for the first call to time the kernels.
WARM_UP_VOXELS = 1 << 26
CHECKED_SIDE = 6


def make_volume(shape: tuple[int, ...]) -> NDArray[np.float32]:
    """Drawing 32 GB of noise would take minutes, so a few slices repeat, each time a little brighter."""
    volume, pattern = np.empty(shape, np.float32), noisy_slabs((7, *shape[1:]))

    def fill(index: int) -> None:
        np.add(pattern[index % len(pattern)], np.float32(0.2 * index / len(volume)), out=volume[index])

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        list(threads.map(fill, range(len(volume))))
    return volume


def distance_from_the_cpu(volume: NDArray[np.float32], result: NDArray[Any], method: dict[str, Any]) -> float:
    """In a small box at the start, one in the middle and one at the end, past any 32-bit index."""
    distances = []
    for share in (0, 0.5, 1):
        starts = [int(share * max(side - CHECKED_SIDE, 0)) for side in volume.shape]
        box = tuple(slice(start, start + CHECKED_SIDE) for start in starts)
        expected = stillvox.denoise(volume, WEIGHT, device="cpu", region=box, **method)
        distances.append(np.abs(result[box] - expected).max())
    return float(np.max(distances))


def measure(case: str, volume: NDArray[np.float32], method: dict[str, Any], resources: dict[str, Any]) -> None:
    started = time.perf_counter()
    denoiser = stillvox.Denoiser(WEIGHT, **method, **resources)
    result, report = denoiser.run(volume), denoiser.report
    # `stillvox.denoise` frees its buffers before it returns.
    del denoiser
    seconds = time.perf_counter() - started

    # The values reach about 1.7, and devices agree to 1e-5 of that.
    if not (distance := distance_from_the_cpu(volume, result, method)) <= 2e-5:
        sys.exit(f"{case}: the result is {distance:.1e} from the CPU's.")
    facts = dataclasses.asdict(report) if report else {}
    limit = f", limited by {facts['limited_by']}" if facts.get("limited_by") else ""
    emit(f"{case}: {seconds:.3g} s{limit}.", case=case, shape=volume.shape, seconds=seconds, report=facts)


def why_no_ramp() -> str | None:
    try:
        options: dict[str, Any] = {"method": "ramp", "device": "cpu"}
        stillvox.Denoiser(WEIGHT, **options)
    except ValueError as error:
        return str(error)
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device")
    parser.add_argument("shape", type=parse_shape)
    parser.add_argument("--budget", help="also time it within this device memory")
    parser.add_argument("--ramp", action="store_true", help="also time the ramp method, with its default iterations")
    arguments = parser.parse_args()

    usual, whole = {"iterations": ITERATIONS}, {"device": arguments.device}
    cases: list[tuple[str, dict[str, Any], dict[str, Any]]] = [("whole", usual, whole)]
    if arguments.budget:
        cases.append((f"in {arguments.budget}", usual, whole | {"device_memory": arguments.budget}))
    if arguments.ramp and (reason := why_no_ramp()):
        emit(f"Skipped ramp: {reason}.", case="skipped")
    elif arguments.ramp:
        cases.append(("ramp", {"method": "ramp"}, whole))

    volume = make_volume(arguments.shape)
    # Opening the device, compiling the kernels and choosing one happen once, and are not timed.
    stillvox.denoise(volume[: max(WARM_UP_VOXELS // volume[0].size, 2)], WEIGHT, device=arguments.device)
    for case, method, resources in cases:
        for _ in range(REPEATS):
            measure(case, volume, method, resources)


if __name__ == "__main__":
    main()
