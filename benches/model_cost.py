"""What TGV, shot noise and coupled channels cost beside plain TV. It needs the wheel.

python benches/model_cost.py [--device NAME] [--side N]

Each volume is denoised from one array into another, by a denoiser that has run before. The cost of an iteration is the
difference between a run of 100 and a run of 20, so that reading and writing do not count.
"""

import argparse
import logging
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import stillvox
from common import best_seconds, noisy_slabs
from numpy.typing import NDArray

FEW, MANY = 20, 100
TURNS = 9
# Both are for the CPU.
TGV_TARGET, SHOT_NOISE_TARGET = 5.0, 1.1


def best_of_turns(runs: list[Callable[[], object]]) -> NDArray[np.float64]:
    """In turns, so that a busy spell of the machine falls on all alike."""
    return np.array(np.min([[best_seconds(run, repeats=1) for run in runs] for _ in range(TURNS)], axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description="Times each model beside plain TV.")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--side", type=int, default=256, help="of the cube; the image has as many pixels")
    arguments = parser.parse_args()
    # Short runs warn that more iterations would come closer.
    logging.getLogger("stillvox").setLevel(logging.ERROR)

    def run(volume: NDArray[Any], weight: float, **options: Any) -> Callable[[], object]:  # noqa: ANN401
        denoiser = stillvox.Denoiser(weight, device=arguments.device, **options)
        return partial(denoiser.run, volume, out=np.zeros_like(volume))

    misses = []
    for shape in [(arguments.side,) * 3, (round(arguments.side**1.5),) * 2]:
        volume, shown = noisy_slabs(shape), "×".join(map(str, shape))
        channels = volume.reshape(4, -1, *shape[1:])
        coupled = {"couple_channels": True, "channel_axis": 0}
        models: list[tuple[NDArray[Any], dict[str, Any]]] = [
            (volume, {}),
            (volume, {"model": "tgv"}),
            (channels, coupled),
        ]
        runs = [run(array, 0.1, iterations=count, **options) for array, options in models for count in (FEW, MANY)]
        tv, tgv, together = np.diff(best_of_turns(runs).reshape(-1, 2))[:, 0] / (MANY - FEW)
        del runs
        print(
            f"{shown}: TV does {volume.size / tv / 1e9:.2f} G voxel-iterations/s, and TGV {volume.size / tgv / 1e9:.2f}"
        )
        print(
            f"  an iteration of TGV costs {tgv / tv:.2f} of TV's, and one of four coupled channels {together / tv:.2f}"
        )
        misses += [f"TGV on {shown}"] * bool(tgv / tv > TGV_TARGET)

        for counts in (200 * volume + 200, (200 * volume + 200).astype(np.uint16)):
            runs = [run(counts, 20, method="ramp"), run(counts, 1, camera=(2, 100, 1.5))]
            gaussian, shot = best_of_turns(runs)
            print(f"  25 iterations on {counts.dtype} take {shot / gaussian:.2f} times as long with shot noise")
            misses += [f"shot noise on {shown} {counts.dtype}"] * bool(shot / gaussian > SHOT_NOISE_TARGET)
    if misses and arguments.device == "cpu":
        sys.exit(f"above the targets of {TGV_TARGET} and {SHOT_NOISE_TARGET}: {', '.join(misses)}")


if __name__ == "__main__":
    main()
