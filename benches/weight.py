"""How many dB of PSNR the automatic weight loses to the best one."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from common import build
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from skimage import color, data, util

Image = NDArray[np.float64]

PHOTOS = ["astronaut", "cell", "clock", "coffee", "gravel", "horse", "page", "rocket"]
BLURS = [0.0, 0.5, 1.0, 1.5]
SIGMAS = [0.03, 0.1, 0.2]


def images(rng: np.random.Generator) -> Iterator[tuple[str, Image]]:
    """Values run from 0 to 1."""
    for name in PHOTOS:
        photo = util.img_as_float(getattr(data, name)())  # type: ignore[no-untyped-call]
        grey = color.rgb2gray(photo) if photo.ndim == 3 else photo
        y, x = (max(0, side // 2 - 160) for side in grey.shape)
        yield name, grey[y : y + 320, x : x + 320]
    blobs = data.binary_blobs(64, 0.15, n_dim=3, volume_fraction=0.3, rng=1)  # type: ignore[no-untyped-call]
    yield "blobs 3D", blobs.astype(float)
    z, y, x = np.indices((56, 100, 100)) / 50 - 1
    yield "shells 3D", np.floor(4 * np.sqrt((z + 0.4) ** 2 + y**2 + x**2)) % 3 * 0.3 + 0.1 * (x + 1)
    beads = gaussian_filter((rng.random((24, 96, 96)) < 5e-4).astype(float), 2)
    yield "beads 3D", beads / beads.max()
    astronaut = data.astronaut()  # type: ignore[no-untyped-call]
    yield "pan 3D", np.stack([astronaut[60 + z : 188 + z, 150:278, 1] / 255 for z in range(6)])


def loss(binary: str, folder: Path, truth: Image, noisy: Image, sigma: float) -> float:
    np.save(folder / "in.npy", noisy.astype(np.float32))

    def psnr(weight: object) -> tuple[float, float]:
        command = [binary, "denoise", "in.npy", "out.npy", "--force", "--json", "--device=cpu", f"--weight={weight}"]
        report = json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)
        return -10 * np.log10(np.mean((np.load(folder / "out.npy") - truth) ** 2)), report["weight"]

    # The curve has one peak, so climb it.
    automatic, weight = psnr("auto")
    best = (automatic, weight) if weight > 0.05 * sigma else psnr(0.05 * sigma)
    for ratio in (1.25, 0.8):
        while (tried := psnr(best[1] * ratio))[0] > best[0] + 0.001:
            best = tried
    return max(0.0, best[0] - automatic)


def main() -> None:
    binary = build()
    rng, losses = np.random.default_rng(1), []
    print(f"Each cell is for noise of {SIGMAS}.\n\n| Image |", " | ".join(f"blur {blur}" for blur in BLURS), "|")
    with tempfile.TemporaryDirectory() as folder:
        for name, truth in images(rng):
            cells = []
            for blur in BLURS:
                for sigma in SIGMAS:
                    noise = gaussian_filter(rng.standard_normal(truth.shape), blur, mode="wrap")
                    losses.append(loss(binary, Path(folder), truth, truth + sigma * noise / noise.std(), sigma))
                cells.append(" ".join(f"{value:.1f}" for value in losses[-len(SIGMAS) :]))
            print(f"| {name} |", " | ".join(cells), "|", flush=True)
    within = sum(value <= 1 for value in losses)
    print(f"\n{within} of {len(losses)} within 1 dB; mean {np.mean(losses):.2f}, worst {max(losses):.2f}")


if __name__ == "__main__":
    main()
