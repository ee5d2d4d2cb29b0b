"""The images of `models.py`: one set to tune the choice on, and one that is only ever used to judge it."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import phantoms as p
from numpy.random import Generator
from phantoms import Image


@dataclass(frozen=True)
class Gaussian:
    sigma: float
    blur: float = 0.0

    def __str__(self) -> str:
        return f"{self.sigma}, blurred by {self.blur}" if self.blur else f"{self.sigma}, white"


@dataclass(frozen=True)
class Shot:
    """The photons a voxel in the darkest and the brightest part, and the camera."""

    least: float
    most: float
    gain: float = 1.0
    offset: float = 0.0
    read: float = 0.0
    blur: float = 0.0
    """Of the recorded image, as resampling or a scintillator causes it."""

    def __str__(self) -> str:
        read = f", read noise {self.read / self.gain:.2g}" if self.read else ""
        return f"{self.least} to {self.most} photons{read}" + (f", blurred by {self.blur}" if self.blur else "")

    def camera(self, dimensions: int) -> str:
        """As `--camera` takes it. A blur lowers the variance as a lower gain would."""
        share = float((p.blurred(np.pad(np.ones((1,) * dimensions), 8), self.blur) ** 2).sum())
        return f"{self.gain * share},{self.offset},{self.read * share**0.5}"


@dataclass(frozen=True)
class Case:
    name: str
    kind: str
    draw: Callable[[Generator], Image]
    noise: Gaussian | Shot
    least_gain: float | None = None
    """The decibels by which `--model auto` must beat the default run."""

    def images(self, seed: int) -> tuple[Image, Image]:
        """The truth, and the same with noise."""
        rng = np.random.default_rng([seed, zlib.crc32(f"{self.name} {self.noise}".encode())])
        truth, noise = self.draw(rng), self.noise
        if isinstance(noise, Gaussian):
            return truth, truth + noise.sigma * p.field(rng, truth.shape, noise.blur)
        mean = noise.least + (noise.most - noise.least) * truth
        recorded = p.photons(rng, mean, noise.gain, noise.offset, noise.read)
        return p.blurred(noise.gain * mean + noise.offset, noise.blur), p.blurred(recorded, noise.blur)


def photo(name: str, kind: str, noise: Gaussian | Shot, side: int = 320) -> Case:
    return Case(name, kind, lambda _: p.photo(name, side), noise)


IMAGE, VOLUME = (256, 256), (40, 64, 64)
TUNING = [
    Case("balls 2D", "flat", lambda rng: p.balls(rng, IMAGE), Gaussian(0.1)),
    Case("grains 2D", "flat", lambda rng: p.grains(rng, IMAGE), Gaussian(0.1, 1.0)),
    Case("balls 2D", "flat", lambda rng: p.balls(rng, IMAGE), Shot(2, 40, 3, 200, 4)),
    Case("pores 3D", "flat", lambda rng: p.pores(rng, VOLUME), Gaussian(0.2)),
    Case("balls 3D", "flat", lambda rng: p.balls(rng, VOLUME), Gaussian(0.1, 0.7)),
    Case("grains 3D", "flat", lambda rng: p.grains(rng, VOLUME), Shot(1, 20)),
    Case("cells 2D", "smooth", lambda rng: p.cells(rng, IMAGE), Gaussian(0.05)),
    Case("cells 2D", "smooth", lambda rng: p.cells(rng, IMAGE), Shot(0, 12, 2, 100, 2)),
    Case("slopes 2D", "smooth", lambda rng: p.slopes(rng, IMAGE), Gaussian(0.05)),
    Case("large slopes 2D", "smooth", lambda rng: p.slopes(rng, (600, 600)), Gaussian(0.15)),
    Case("beads 2D", "smooth", lambda rng: p.beads(rng, IMAGE), Shot(1, 100, 0.5, 400, 1)),
    Case("filaments 2D", "smooth", lambda rng: p.filaments(rng, IMAGE), Gaussian(0.05, 0.8)),
    Case("filaments 2D", "smooth", lambda rng: p.filaments(rng, IMAGE), Shot(0, 30)),
    photo("moon", "smooth", Gaussian(0.05)),
    photo("retina", "smooth", Gaussian(0.1, 1.2)),
    photo("retina", "smooth", Shot(20, 200, 0.3)),
    Case("blurred pores 3D", "smooth", lambda rng: p.pores(rng, VOLUME, 4, 2), Gaussian(0.1)),
    Case("blurred pores 3D", "smooth", lambda rng: p.pores(rng, VOLUME, 4, 2), Shot(0.5, 8.5)),
    Case("large blurred pores 3D", "smooth", lambda rng: p.pores(rng, (80, 80, 80), 5, 1.5), Gaussian(0.15)),
    Case("cells 3D", "smooth", lambda rng: p.cells(rng, VOLUME), Gaussian(0.1, 1.0)),
    Case("beads 3D", "smooth", lambda rng: p.beads(rng, VOLUME, 3e-4), Shot(0.2, 30, 4, 100, 3)),
    Case("filaments 3D", "smooth", lambda rng: p.filaments(rng, VOLUME), Shot(0.1, 15)),
    photo("camera", "textured", Gaussian(0.04)),
    photo("camera", "textured", Shot(1, 50)),
    photo("coins", "textured", Gaussian(0.08, 0.6)),
    photo("brick", "textured", Gaussian(0.1)),
    photo("grass", "textured", Gaussian(0.08)),
    photo("grass", "textured", Shot(5, 100, 2, 50, 3)),
    photo("chelsea", "textured", Gaussian(0.05, 1.0)),
    photo("immunohistochemistry", "textured", Gaussian(0.03)),
    photo("hubble_deep_field", "textured", Gaussian(0.02)),
    photo("hubble_deep_field", "textured", Shot(3, 300, 1.5, 1000, 5)),
    photo("text", "textured", Shot(100, 1000, 0.1)),
    Case("clouds 3D", "textured", lambda rng: p.clouds(rng, VOLUME), Gaussian(0.06)),
    Case("rock 3D", "textured", lambda rng: p.rock(rng, VOLUME), Gaussian(0.08, 0.6)),
    Case("rock 3D", "textured", lambda rng: p.rock(rng, VOLUME), Shot(5, 60, 2, 100, 2)),
    Case("cells 3D", "smooth", lambda rng: p.cells(rng, VOLUME), Shot(0.03, 10, 100, blur=0.7)),
    Case("balls 2D", "flat", lambda rng: p.balls(rng, IMAGE), Shot(2, 50, blur=0.6)),
    Case("filaments 2D", "smooth", lambda rng: p.filaments(rng, IMAGE), Shot(0.1, 20, 10, blur=0.8)),
    Case("sparse beads 3D", "smooth", lambda rng: p.beads(rng, VOLUME, 1e-4), Shot(0.01, 2)),
    Case("weave 2D", "textured", lambda rng: p.weave(rng, IMAGE), Gaussian(0.1)),
    Case("weave 3D", "textured", lambda rng: p.weave(rng, VOLUME, 5), Gaussian(0.1, 0.8)),
    Case("rods 3D", "flat", lambda rng: p.rods(rng, VOLUME), Gaussian(0.12, 0.9)),
    Case("cells 3D", "smooth", lambda rng: p.cells(rng, VOLUME, 20), Shot(1, 15, 3, 500, 4)),
    Case("beads 3D", "smooth", lambda rng: p.beads(rng, VOLUME, 5e-4, 1.6), Shot(0.5, 50, 8, blur=0.6)),
    Case("weave 3D", "textured", lambda rng: p.weave(rng, VOLUME, 14), Gaussian(0.12)),
]

# None of these photographs occurs above. The phantoms are new draws, of other sizes and under other noise.
WIDE, DEEP = (280, 230), (44, 60, 68)
HELD_OUT = [
    photo("shepp_logan_phantom", "flat", Shot(2, 50), 400),
    photo("horse", "flat", Gaussian(0.15, 1.1)),
    photo("logo", "flat", Gaussian(0.07)),
    Case("rods 2D", "flat", lambda rng: p.rods(rng, WIDE, 18), Gaussian(0.1, 0.7)),
    Case("grains 2D", "flat", lambda rng: p.grains(rng, WIDE, 45), Shot(4, 45, 1.3, 90, 2.2)),
    Case("pores 2D", "flat", lambda rng: p.pores(rng, WIDE, 5), Gaussian(0.25)),
    Case("rods 3D", "flat", lambda rng: p.rods(rng, DEEP, 18), Gaussian(0.09, 0.8)),
    Case("rods 3D", "flat", lambda rng: p.rods(rng, DEEP, 30), Shot(1.5, 18, 4, 250, 3)),
    Case("grains 3D", "flat", lambda rng: p.grains(rng, DEEP, 40), Gaussian(0.13)),
    Case("pores 3D", "flat", lambda rng: p.pores(rng, DEEP, 4.5), Gaussian(0.18, 0.5)),
    Case("balls 3D", "flat", lambda rng: p.balls(rng, DEEP, 32), Shot(6, 60, 0.9)),
    Case("large grains 3D", "flat", lambda rng: p.grains(rng, (66, 80, 90), 40), Gaussian(0.1, 0.6)),
    photo("cell", "smooth", Gaussian(0.05, 0.6), 360),
    photo("clock", "smooth", Shot(3, 60, 1.6, 100, 2)),
    photo("colorwheel", "smooth", Gaussian(0.08)),
    photo("microaneurysms", "smooth", Gaussian(0.1)),
    Case("waves 2D", "smooth", lambda rng: p.waves(rng, WIDE, 5), Shot(1, 20)),
    Case("slopes 2D", "smooth", lambda rng: p.slopes(rng, WIDE, 16), Gaussian(0.07)),
    Case("large filaments 2D", "smooth", lambda rng: p.filaments(rng, (600, 660), 40), Shot(1, 40, 0.6, 200, 0.8)),
    Case("blurred pores 2D", "smooth", lambda rng: p.pores(rng, WIDE, 6, 1.8), Gaussian(0.1), least_gain=2),
    Case("blurred pores 3D", "smooth", lambda rng: p.pores(rng, DEEP, 3.5, 1.3), Gaussian(0.1), least_gain=2),
    Case("blurred pores 3D", "smooth", lambda rng: p.pores(rng, DEEP, 3.5, 1.3), Shot(0.5, 8.5), least_gain=5),
    Case("waves 3D", "smooth", lambda rng: p.waves(rng, DEEP, 4), Gaussian(0.08, 0.6)),
    Case("cells 3D", "smooth", lambda rng: p.cells(rng, DEEP, 12), Shot(0.7, 22, 2.4, 400, 2.6)),
    Case("vesicles 3D", "smooth", lambda rng: p.vesicles(rng, DEEP, 8), Gaussian(0.22)),
    Case("filaments 3D", "smooth", lambda rng: p.filaments(rng, DEEP, 20), Shot(0.3, 35, 6, blur=0.55)),
    photo("astronaut", "textured", Gaussian(0.09, 0.7)),
    photo("stereo_motorcycle", "textured", Gaussian(0.06)),
    photo("stereo_motorcycle", "textured", Shot(2, 90)),
    photo("coffee", "textured", Gaussian(0.05)),
    photo("gravel", "textured", Shot(4, 80, 0.8, 64, 1.5)),
    photo("page", "textured", Gaussian(0.08)),
    photo("rocket", "textured", Gaussian(0.05, 0.9)),
    Case("clouds 3D", "textured", lambda rng: p.clouds(rng, DEEP, 1.2), Gaussian(0.09)),
    Case("rock 3D", "textured", lambda rng: p.rock(rng, DEEP), Shot(3, 35)),
    Case("rock 3D", "textured", lambda rng: p.rock(rng, DEEP), Gaussian(0.12, 0.8)),
    Case("weave 3D", "textured", lambda rng: p.weave(rng, DEEP, 11), Gaussian(0.16)),
]
