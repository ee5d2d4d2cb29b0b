"""Reconstructs a CT slice from 24 views, by FISTA with total variation. It needs only NumPy."""

import numpy as np
import stillvox
from numpy.typing import NDArray

Image = NDArray[np.float32]
SIDE, VIEWS, STEPS, WEIGHT = 128, 24, 150, 0.6
Y, X = np.mgrid[:SIDE, :SIDE] - (SIDE - 1) / 2


class Projector:
    """Parallel beams. Each pixel is shared between the two nearest bins of each view."""

    def __init__(self) -> None:
        angles, bins = np.linspace(0, np.pi, VIEWS, endpoint=False)[:, None, None], 2 * SIDE
        place = np.cos(angles) * X + np.sin(angles) * Y + SIDE + bins * np.arange(VIEWS)[:, None, None]
        self.bins = np.stack([place, place + 1]).astype(np.intp)
        self.shares, self.size = np.stack([1 - place % 1, place % 1]).astype(np.float32), VIEWS * bins

    def forward(self, image: Image) -> Image:
        return np.bincount(self.bins.ravel(), (self.shares * image).ravel(), self.size).astype(np.float32)

    def back(self, sinogram: Image) -> Image:
        return np.asarray((self.shares * sinogram[self.bins]).sum((0, 1)))


def phantom() -> Image:
    discs = [(0, 0, 56, 0.6), (-18, -12, 16, 0.4), (20, 14, 12, -0.35), (-8, 30, 6, 0.3), (28, -22, 4, 0.4)]
    return np.sum([value * (np.hypot(Y - y, X - x) < radius) for y, x, radius, value in discs], 0, np.float32)  # type: ignore[no-any-return]


def reconstruct(projector: Projector, sinogram: Image, weight: float) -> Image:
    """Minimises `½‖Ax − sinogram‖² + weight·TV(x)` over `x ≥ 0`."""
    # No entry of AᵀA is negative, so its largest row sum bounds its norm.
    step = 1 / float(projector.back(projector.forward(np.ones((SIDE, SIDE), np.float32))).max())
    prox = stillvox.Prox(iterations=10, min=0)
    x = ahead = np.zeros((SIDE, SIDE), np.float32)
    for k in range(STEPS):
        last, x = x, prox(ahead - step * projector.back(projector.forward(ahead) - sinogram), step * weight)
        ahead = x + k / (k + 3) * (x - last)
    return x


def main() -> None:
    truth, projector = phantom(), Projector()
    sinogram = projector.forward(truth) + np.random.default_rng(0).normal(0, 0.3, projector.size).astype(np.float32)
    plain, with_tv = (np.std(reconstruct(projector, sinogram, weight) - truth) for weight in (0, WEIGHT))
    print(f"RMS error from {VIEWS} views: {plain:.4f} by least squares, and {with_tv:.4f} with total variation")
    assert with_tv < plain / 2


if __name__ == "__main__":
    main()
