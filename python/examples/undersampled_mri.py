"""Reconstructs a complex MR image from a third of its k-space, by FISTA with total variation. It needs only NumPy."""

import numpy as np
import stillvox
from numpy.typing import NDArray

Image = NDArray[np.complex64]
SIDE, STEPS, WEIGHT = 192, 100, 0.01


def phantom() -> Image:
    """Ellipses, with a phase that varies slowly."""
    y, x = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j]
    ellipses = [
        (0, 0, 0.9, 0.7, 0.7),
        (-0.2, -0.25, 0.35, 0.12, 0.3),
        (-0.2, 0.25, 0.3, 0.15, -0.4),
        (0.5, 0, 0.1, 0.1, 0.3),
    ]
    magnitude = sum(value * (np.hypot((y - cy) / ry, (x - cx) / rx) < 1) for cy, cx, ry, rx, value in ellipses)
    return np.asarray(magnitude * np.exp(1j * (0.6 * x + 0.4 * y**2)), np.complex64)


def to_k_space(image: Image) -> Image:
    return np.fft.fft2(image, norm="ortho").astype(np.complex64)


def to_image(k_space: Image) -> Image:
    return np.fft.ifft2(k_space, norm="ortho").astype(np.complex64)


def main() -> None:
    truth, rng = phantom(), np.random.default_rng(0)
    # The lines near the centre, and others at random.
    is_measured = ((np.abs(np.fft.fftfreq(SIDE)) < 0.04) | (rng.random(SIDE) < 0.27))[:, None]
    noise = rng.normal(0, 0.01, (SIDE, 2 * SIDE)).astype(np.float32).view(np.complex64)
    measured = is_measured * (to_k_space(truth) + noise)

    # The real and the imaginary part share their edges. The operator's norm is 1, and so is the step.
    prox = stillvox.Prox(iterations=10)
    x = ahead = zero_filled = to_image(measured)
    for k in range(STEPS):
        last, x = x, prox(ahead - to_image(is_measured * to_k_space(ahead) - measured), WEIGHT)
        ahead = x + k / (k + 3) * (x - last)

    plain, with_tv = np.std(zero_filled - truth), np.std(x - truth)
    print(f"RMS error from {is_measured.mean():.0%} of the lines: {plain:.4f} zero-filled, {with_tv:.4f} with TV")
    assert with_tv < plain / 3


if __name__ == "__main__":
    main()
