"""Draws the pictures of docs/models.md, and prints its table of the contrast that each model keeps."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import phantoms as p
from common import ROOT, build
from matplotlib.figure import Figure
from models import Run, Runner, psnr
from phantoms import Image
from PIL import Image as Picture

SHAPE = (40, 128, 128)
NOISE, CONTRAST = 0.1, 0.3
THICKNESSES = [1, 2, 4, 8]


def scaled_weight(run: Runner, chosen: Run, factor: float) -> Run:
    flags = list(chosen.report["arguments"])
    flags[flags.index("--weight") + 1] = str(factor * chosen.report["weight"])
    return run(*flags)


def draw(name: str, truth: Image, noisy: Image, runs: dict[str, Run], greys: tuple[float, float]) -> None:
    """The middle slice of each volume, in 32 greys."""
    panels = {"Truth": truth, "Input": noisy} | {label: run.result for label, run in runs.items()}
    figure = Figure(figsize=(2.6 * len(panels), 2.86), dpi=100)
    for place, (label, volume) in enumerate(panels.items()):
        axes = figure.add_axes(((260 * place + 2) / (260 * len(panels)), 2 / 286, 256 / (260 * len(panels)), 256 / 286))
        axes.imshow(volume[len(volume) // 2], cmap="gray", vmin=greys[0], vmax=greys[1], interpolation="nearest")
        axes.set_title(f"{label}, {psnr(volume, truth):.1f} dB" if place else label, fontsize=12)
        axes.set_axis_off()
    path = ROOT / "docs" / f"models-{name}.png"
    figure.savefig(path)
    Picture.open(path).convert("L").quantize(32).save(path, optimize=True)
    for label, run in runs.items():
        print(f"{name}, {label}: {psnr(run.result, truth):.1f} dB with", *run.report["arguments"])


def pictures(runner: Callable[[Image], Runner]) -> None:
    rng = np.random.default_rng(4)
    truth = p.blurred(np.maximum(0.5 * p.balls(rng, SHAPE, 14), p.rods(rng, SHAPE, 14)), 0.5)
    noisy = truth + 0.12 * p.field(rng, SHAPE, 0.6)
    run = runner(noisy)
    automatic = run("--model=auto")
    runs = {"--model auto": automatic, "Twice its weight": scaled_weight(run, automatic, 2)}
    draw("ct", truth, noisy, runs, (-0.1, 1.1))

    mean = 0.5 + 9 * p.blurred(p.cells(rng, SHAPE, 9), 1.0) + 30 * p.filaments(rng, SHAPE, 30)
    truth, noisy = 2 * mean + 100, p.photons(rng, mean, 2, 100, 1.5)
    run = runner(noisy)
    runs = {"Default": run(), "--noise poisson": run("--noise=poisson"), "--model auto": run("--model=auto")}
    draw("fluorescence", truth, noisy, runs, (98, 130))

    truth = -p.without_wedge(p.vesicles(rng, SHAPE, 7))
    noisy = truth + 3 * truth.std() * p.wedge_noise(rng, SHAPE)
    run = runner(noisy)
    automatic = run("--model=auto")
    runs = {"Default": run(), "--model auto": automatic, "Twice its weight": scaled_weight(run, automatic, 2)}
    draw("cryo-et", truth, noisy, runs, (-1.2, 0.8))


def contrasts(runner: Callable[[Image], Runner]) -> None:
    """Plates across x, on a flat ground."""
    truth, starts = np.zeros((48, 48, 128)), [16, 44, 72, 100]
    for start, thickness in zip(starts, THICKNESSES, strict=True):
        truth[..., start : start + thickness] = CONTRAST
    run = runner(truth + NOISE * p.field(np.random.default_rng(5), truth.shape, 0))

    print("\n| Model | Weight |", " | ".join(map(str, THICKNESSES)), "| Noise left |")
    for label, flags in [
        ("TV", []),
        ("TGV, ratio 2", ["--model=tgv", "--tgv-ratio=2"]),
        ("TGV, ratio 0.32", ["--model=tgv", "--tgv-ratio=0.32"]),
    ]:
        chosen = run(*flags)
        for own in [scaled_weight(run, chosen, 0.5), chosen, scaled_weight(run, chosen, 2)]:
            profile = own.result.mean((0, 1))
            plates = [profile[start : start + thick].mean() for start, thick in zip(starts, THICKNESSES, strict=True)]
            kept = [(plate - profile[start - 8]) / CONTRAST for plate, start in zip(plates, starts, strict=True)]
            left = (own.result - profile).std() / NOISE
            print(
                f"| {label} | {own.report['weight']:.3g} |", " | ".join(f"{share:.0%}" for share in [*kept, left]), "|"
            )


def main() -> None:
    binary = build()
    with tempfile.TemporaryDirectory() as folder:
        for part in (pictures, contrasts):
            part(lambda noisy: Runner(binary, Path(folder), noisy))


if __name__ == "__main__":
    main()
