"""Images of known truth, from 0 to 1, and the kinds of noise that are added to them."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from skimage import color, data, util

Image = NDArray[np.float64]
Shape = tuple[int, ...]


def stretched(image: Image) -> Image:
    return np.asarray((image - image.min()) / np.ptp(image))


def blurred(image: Image, blur: float) -> Image:
    return np.asarray(gaussian_filter(image, blur))


def field(rng: Generator, shape: Shape, blur: float) -> Image:
    """Blurred white noise of variance 1."""
    values = gaussian_filter(rng.standard_normal(shape), blur, mode="wrap")
    return np.asarray(values / values.std())


def distances(centre: Image, shape: Shape, stretch: Image | float = 1.0) -> Image:
    offsets = np.moveaxis(np.indices(shape), 0, -1) - centre
    return np.asarray(np.linalg.norm(offsets / stretch, axis=-1))


def photo(name: str, side: int) -> Image:
    """The middle of one of scikit-image's pictures, in grey."""
    loaded = getattr(data, name)()
    whole = util.img_as_float(loaded[0] if isinstance(loaded, tuple) else loaded)  # type: ignore[no-untyped-call]
    grey = color.rgb2gray(whole[..., :3]) if whole.ndim == 3 else whole
    y, x = (max(0, (length - side) // 2) for length in grey.shape)
    return stretched(grey[y : y + side, x : x + side])


def pores(rng: Generator, shape: Shape, size: float = 4.0, blur: float = 0.0) -> Image:
    """A solid of 1 with winding pores of 0, seen through optics that blur it by so many voxels."""
    return blurred((field(rng, shape, size) > 0).astype(float), blur)


def grains(rng: Generator, shape: Shape, count: int = 30) -> Image:
    """Flat polygons or polyhedra that fill the image."""
    nearest = np.argmin([distances(rng.random(len(shape)) * shape, shape) for _ in range(count)], axis=0)
    return stretched(rng.random(count)[nearest])


def balls(rng: Generator, shape: Shape, count: int = 25) -> Image:
    """Flat discs or balls of many sizes and densities."""
    image = np.full(shape, 0.2)
    for _ in range(count):
        radius = rng.uniform(0.03, 0.16) * max(shape)
        image[distances(rng.random(len(shape)) * shape, shape) < radius] = rng.random()
    return stretched(image)


def cells(rng: Generator, shape: Shape, count: int = 14) -> Image:
    """Ellipses with soft rims, which are brightest in the middle, on a dark ground."""
    image = np.zeros(shape)
    for _ in range(count):
        radii = rng.uniform(0.07, 0.17, len(shape)) * max(shape)
        radius = distances(rng.random(len(shape)) * shape, shape, radii)
        image = np.maximum(image, rng.uniform(0.4, 1) * (radius < 1) * (1 - 0.6 * radius**2))
    return stretched(gaussian_filter(image, 1.0))


def beads(rng: Generator, shape: Shape, share: float = 1e-3, blur: float = 2.0) -> Image:
    return stretched(gaussian_filter((rng.random(shape) < share) * rng.uniform(0.5, 1, shape), blur))


def filaments(rng: Generator, shape: Shape, count: int = 16) -> Image:
    """Thin curves, blurred as by a microscope."""
    image = np.zeros(shape)
    for _ in range(count):
        heading = rng.standard_normal(len(shape)) + np.cumsum(rng.normal(0, 0.04, (4 * max(shape), len(shape))), 0)
        path = np.cumsum(0.3 * heading / np.linalg.norm(heading, axis=1, keepdims=True), 0)
        places = (path + rng.random(len(shape)) * shape).astype(int) % shape
        np.add.at(image, tuple(places.T), rng.uniform(0.5, 1))
    return stretched(gaussian_filter(image, 1.4))


def slopes(rng: Generator, shape: Shape, count: int = 12) -> Image:
    """Grains that each have a gradient of their own."""
    nearest = np.argmin([distances(rng.random(len(shape)) * shape, shape) for _ in range(count)], axis=0)
    gradients = rng.standard_normal((count, len(shape)))[nearest]
    places = np.moveaxis(np.indices(shape), 0, -1) / max(shape) - 0.5
    return stretched(0.5 * rng.random(count)[nearest] + (gradients * places).sum(-1))


def clouds(rng: Generator, shape: Shape, finest: float = 1.0) -> Image:
    """Texture at every scale from the finest up."""
    return stretched(np.sum([1.5**step * field(rng, shape, finest * 2**step) for step in range(4)], axis=0))


def rock(rng: Generator, shape: Shape) -> Image:
    """Grains, of which the brighter half have a fine texture."""
    flat = grains(rng, shape)
    return stretched(flat + 0.1 * (flat > 0.5) * field(rng, shape, 1.2))


def weave(rng: Generator, shape: Shape, period: float = 9.0) -> Image:
    """Wavy layers, as in wood or a laminate."""
    phase = np.indices(shape).sum(0) / period + 0.5 * field(rng, shape, 8.0)
    return stretched(np.tanh(2 * np.sin(2 * np.pi * phase)) * (1 + 0.3 * field(rng, shape, 6.0)))


def vesicles(rng: Generator, shape: Shape, count: int = 10) -> Image:
    """Thin closed membranes."""
    image = np.zeros(shape)
    for _ in range(count):
        radius = distances(rng.random(len(shape)) * shape, shape) - rng.uniform(0.08, 0.2) * max(shape)
        image = np.maximum(image, np.exp(-0.5 * (radius / 1.5) ** 2))
    return image


def rods(rng: Generator, shape: Shape, count: int = 25) -> Image:
    """Straight fibres in every direction, as in a composite."""
    image, places = np.zeros(shape), np.moveaxis(np.indices(shape), 0, -1)
    for _ in range(count):
        offsets, heading = places - rng.random(len(shape)) * shape, rng.standard_normal(len(shape))
        across = (offsets**2).sum(-1) - (offsets @ heading) ** 2 / (heading @ heading)
        image[across < rng.uniform(2.5, 5) ** 2] = rng.uniform(0.6, 1)
    return stretched(image)


def waves(rng: Generator, shape: Shape, blur: float = 7.0) -> Image:
    """Smooth everywhere, with no edge."""
    return stretched(field(rng, shape, blur))


def photons(rng: Generator, mean: Image, gain: float = 1.0, offset: float = 0.0, read: float = 0.0) -> Image:
    """What a camera records of so many photons a voxel."""
    return np.asarray(gain * rng.poisson(mean) + rng.normal(offset, read, mean.shape))


def without_wedge(volume: Image, power: float = 0.0) -> Image:
    """As back-projection gives it, from tilts about y of up to 60 degrees, with a ramp filter of this power."""
    z, _, x = np.meshgrid(*map(np.fft.fftfreq, volume.shape), indexing="ij")
    ramp = np.hypot(z, x) ** power * (np.abs(z) <= np.tan(np.pi / 3) * np.abs(x))
    return np.asarray(np.fft.ifftn(np.fft.fftn(volume) * ramp).real)


def wedge_noise(rng: Generator, shape: Shape, power: float = 0.5, blur: float = 0.0) -> Image:
    """Of variance 1. Its amplitude grows with this power of the frequency, until a blur cuts it off."""
    noise = without_wedge(field(rng, shape, blur), power)
    return np.asarray(noise / noise.std())
