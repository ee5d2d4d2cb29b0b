"""The CPU backend beside scikit-image, on one 384³ float32 volume. Each is the best of three.

stillvox is timed as a whole process, from file to file; scikit-image on an array in memory.
"""

import subprocess
import sys
import tempfile
from importlib.metadata import version

import numpy as np
from common import best_seconds, build, noisy_slabs
from skimage.restoration import denoise_tv_chambolle

WEIGHT = 0.067
OUR_ITERATIONS = 100
THEIR_ITERATIONS = 10
TARGET = 22


def main() -> None:
    binary, volume = build(), noisy_slabs((384, 384, 384))

    def theirs() -> object:
        return denoise_tv_chambolle(volume, weight=WEIGHT, eps=0, max_num_iter=THEIR_ITERATIONS)  # type: ignore[no-untyped-call]

    peer = volume.size * THEIR_ITERATIONS / best_seconds(theirs) / 1e6
    print(f"{'':36}M voxel-iterations/s   ratio")
    print(f"{'scikit-image ' + version('scikit-image'):36}{peer:20.0f}{1:8.1f}")

    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/in.npy", volume)

        def ours(flags: str) -> float:
            line = f"denoise in.npy out.npy --force --device cpu --weight {WEIGHT} --iterations {OUR_ITERATIONS}"
            command = [binary, *line.split(), *flags.split()]
            seconds = best_seconds(lambda: subprocess.run(command, cwd=folder, capture_output=True, check=True))
            rate = volume.size * OUR_ITERATIONS / seconds / 1e6
            print(f"{flags:36}{rate:20.0f}{rate / peer:8.1f}")
            return rate

        ratio = ours("--threads 2") / peer
        ours("--threads 1")
        ours("--threads 2 --device-memory 256MiB")

    if ratio < TARGET:
        sys.exit(f"two threads are {ratio:.1f} times scikit-image, and the target is {TARGET}")


if __name__ == "__main__":
    main()
