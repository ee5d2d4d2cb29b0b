"""Each format is written and read at ten times the host budget, and at twenty. It needs GNU time.

Memory is the peak resident size above that of the same command on a tiny volume. Time is CPU time, which the page
cache and the disk disturb least.
"""

import argparse
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import build
from numpy.typing import NDArray

NAMES = "a.npy a.raw a.tif a.ome.tif tiffs/ a.png a.png/ a.nrrd a.mha a.mrc a.nii a.nii.gz a.h5 a.zarr dicom".split()
NAMES += ["a.ome.zarr"]
SIDE = 256
# Of the time for twice the voxels.
MOST_GROWTH = 2.5


def save_dicom(folder: Path, volume: NDArray[np.uint16]) -> None:
    """stillvox writes none, so this is the least that makes a series, with implicit value representations."""
    folder.mkdir()
    for index, image in enumerate(volume):
        elements = {
            (0x08, 0x08): b"ORIGINAL",
            (0x20, 0x32): f"0\\0\\{index}".ljust(12).encode(),
            (0x28, 0x10): struct.pack("<H", image.shape[0]),
            (0x28, 0x11): struct.pack("<H", image.shape[1]),
            (0x28, 0x100): struct.pack("<H", 16),
            (0x7FE0, 0x10): image.astype("<u2").tobytes(),
        }
        packed = (struct.pack("<HHI", *tag, len(value)) + value for tag, value in elements.items())
        (folder / f"{index}.dcm").write_bytes(b"".join(packed))


def measure(binary: str, folder: Path, line: str) -> tuple[float, float]:
    """The peak in MiB, and the CPU seconds."""
    # A child of this process would start with this one's peak, so another does the measuring.
    command = ["time", "--format=%M %U %S", binary, "denoise", *line.split()]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if ran.returncode:
        sys.exit(ran.stderr)
    kib, user, system = map(float, ran.stderr.split()[-3:])
    return kib / 1024, user + system


def trial(binary: str, name: str, shape: tuple[int, int, int], options: str) -> dict[str, tuple[float, float]]:
    volume = np.random.default_rng(1).integers(1000, 1200, shape, dtype=np.uint16)
    with tempfile.TemporaryDirectory() as temporary:
        folder, results = Path(temporary), {}
        if name == "dicom":
            save_dicom(folder / name, volume)
        else:
            np.save(folder / "in.npy", volume.reshape(-1, shape[2]) if name == "a.png" else volume)
            levels = "--levels 4" if name == "a.ome.zarr" else ""
            results["write"] = measure(binary, folder, f"in.npy {name} {options} {levels}")
            (folder / "in.npy").unlink()
        raw = f"--raw {','.join(map(str, shape))}:u16" if name == "a.raw" else ""
        results["read"] = measure(binary, folder, f"{name} out.npy {options} {raw}")
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES, help="outputs to try, such as a.nii.gz")
    parser.add_argument("--budget", type=int, default=32, help="in MiB")
    parser.add_argument("--weight", default="40")
    arguments = parser.parse_args()
    binary, budget = build(), arguments.budget
    options = f"--device cpu --weight {arguments.weight} --iterations 3 --host-memory {budget}MiB"
    slices = 10 * budget * 2**20 // (2 * SIDE * SIDE)

    print(f"| Output or input | MiB above idle, of {budget} | Seconds for {10 * budget} MiB | Growth for twice that |")
    print("|---|---|---|---|")
    missed = []
    for name in arguments.names:
        shapes = [(2, 8, 8), (slices, SIDE, SIDE), (2 * slices, SIDE, SIDE)]
        idle, once, twice = (trial(binary, name, shape, options) for shape in shapes)
        for way in idle:
            mib, growth = max(once[way][0], twice[way][0]) - idle[way][0], twice[way][1] / once[way][1]
            print(f"| {way} {name} | {mib:.1f} | {once[way][1]:.2f} | {growth:.2f} |", flush=True)
            if mib > budget or growth > MOST_GROWTH:
                missed.append(f"{way} {name}")
    if missed:
        sys.exit(f"over {budget} MiB, or over {MOST_GROWTH} times as slow: {', '.join(missed)}")


if __name__ == "__main__":
    main()
