"""How close `--model auto` comes to the best model and weights, and what it costs. It exits with 1 on a miss.

Change the choice only by what `--tuning` shows. Images that have been tuned on no longer say anything.
"""

import argparse
import hashlib
import json
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import phantoms
from common import build
from models_cases import HELD_OUT, TUNING, Case, Shot
from phantoms import Image

MEAN_LOSS, WORST_GAIN, SECONDS = 0.7, -0.3, 10.0
STEP = 2**0.25


@dataclass
class Run:
    result: Image
    report: dict[str, Any]
    cpu_seconds: float

    def flag(self, name: str) -> str | None:
        flags: list[str] = self.report["arguments"]
        return flags[flags.index(name) + 1] if name in flags else None


class Runner:
    """Denoises one input on one thread."""

    def __init__(self, binary: str, folder: Path, noisy: Image) -> None:
        np.save(folder / "in.npy", noisy.astype(np.float32))
        self.folder = folder
        self.command = [binary, "denoise", "in.npy", "out.npy", "--force", "--json", "--device=cpu", "--threads=1"]

    def __call__(self, *flags: str) -> Run:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = subprocess.run([*self.command, *flags], cwd=self.folder, capture_output=True, check=True)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
        return Run(np.load(self.folder / "out.npy").astype(float), json.loads(done.stdout), seconds)

    def automatic(self, *flags: str, region: Sequence[str] = ()) -> tuple[Run, float]:
        """A run with `--model auto`, and the CPU time that it takes beyond a run with the flags that it chose."""
        automatic = self("--model=auto", *flags, *region)
        repeated = self(
            *automatic.report["arguments"], *(region if "--region" not in automatic.report["arguments"] else ())
        )
        assert np.array_equal(automatic.result, repeated.result), "the flags do not repeat the run"
        return automatic, automatic.cpu_seconds - repeated.cpu_seconds


def psnr(result: Image, truth: Image) -> float:
    return float(10 * np.log10(np.ptp(truth) ** 2 / np.mean((result - truth) ** 2)))


def climb(score: Callable[[int, int], float], at: tuple[int, int], moves: list[tuple[int, int]]) -> tuple[int, int]:
    for length in (2, 1):
        start = None
        while at != start:
            start = at
            for first, second in [(sign * length * a, sign * length * b) for a, b in moves for sign in (1, -1)]:
                while score(at[0] + first, at[1] + second) > score(*at) + 0.005:
                    at = (at[0] + first, at[1] + second)
    return at


def best_of_noise(run: Runner, truth: Image, sigma: float, flags: list[str]) -> float:
    """The best PSNR of TV and of TGV. TGV's has a peak at low ratios and one at high ones, and both are climbed."""

    @cache
    def tv(first: int, _: int) -> float:
        return psnr(run(*flags, f"--weight={sigma * STEP**first}", "--method=ramp", "--iterations=100").result, truth)

    @cache
    def tgv(first: int, second: int) -> float:
        weights = [f"--weight={sigma * STEP**first}", f"--tgv-ratio={STEP ** (second - first)}"]
        return psnr(run(*flags, *weights, "--model=tgv", "--iterations=300").result, truth)

    first, _ = climb(tv, (-2, 0), [(1, 0)])
    starts = [(first + 3, first - 3), (first, first + 6)]
    return max(tv(first, 0), *(tgv(*climb(tgv, start, [(0, 1), (1, 0)])) for start in starts))


def best_by_search(run: Runner, case: Case, truth: Image, noisy: Image, folder: Path | None) -> float:
    """The search knows the truth, and the true camera."""
    kept = folder / f"{hashlib.sha256(noisy.astype(np.float32).tobytes()).hexdigest()[:16]}.txt" if folder else None
    if kept and kept.exists():
        return float(kept.read_text())
    best = best_of_noise(run, truth, float((noisy - truth).std()), [])
    if isinstance(case.noise, Shot):
        camera = ["--noise=poisson", f"--camera={case.noise.camera(truth.ndim)}"]
        best = max(best, best_of_noise(run, truth, 1.0, camera))
    if kept:
        kept.write_text(str(best))
    return best


def described(run: Run) -> str:
    model = f"TGV {run.flag('--tgv-ratio')}" if run.report["model"] == "tgv" else "TV"
    return f"{model}{', shot' if run.report['noise'] == 'poisson' else ''}, {run.report['iterations']}"


def large_inputs(binary: str, folder: Path) -> float:
    """The most CPU time for each channel, on inputs far larger than the sample, with the costliest choice."""
    rng, most = np.random.default_rng(3), 0.0
    print("\n| Input | Choice | CPU seconds a channel |\n|---|---|---|")
    for axes, tile, repeats in [
        ("ZYX", (64, 64, 64), (6, 8, 8)),
        ("CZYX", (64, 64, 64), (3, 2, 4, 4)),
        ("CZYX", (64, 64, 64), (12, 1, 2, 2)),
        ("YX", (512, 512), (12, 12)),
        ("ZYX", (256, 256, 3), (4, 4, 1)),
    ]:
        mean = np.tile(0.5 + 8 * phantoms.pores(rng, tile, 4, 2).astype(np.float32), repeats)
        run = Runner(binary, folder, rng.poisson(mean).astype(np.float32))
        automatic, seconds = run.automatic(f"--axes={axes}", region=["--region", ",".join("0" * len(axes))])
        seconds /= len(mean) if "C" in axes else 1
        print(f"| {' × '.join(map(str, mean.shape))}, {axes} | {described(automatic)} | {seconds:.1f} |", flush=True)
        most = max(most, seconds)
    return most


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tuning", action="store_true", help="use the images that the choice is tuned on")
    parser.add_argument("--cache", type=Path, help="a folder that keeps the search's results, which take minutes")
    arguments = parser.parse_args()
    if arguments.cache:
        arguments.cache.mkdir(parents=True, exist_ok=True)
    binary, (cases, seed) = build(), (TUNING, 1) if arguments.tuning else (HELD_OUT, 4)

    losses, gains, times, misses = [], [], [], []
    print(
        "| Image | Kind | Noise | Choice | PSNR | Over the default | Under the best | CPU seconds |\n"
        + "|---" * 8
        + "|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            truth, noisy = case.images(seed)
            run = Runner(binary, Path(folder), noisy)
            automatic, seconds = run.automatic()
            own, default = psnr(automatic.result, truth), psnr(run().result, truth)
            losses.append(max(own, default, best_by_search(run, case, truth, noisy, arguments.cache)) - own)
            gains.append(own - default)
            times.append(seconds)
            figures = f"{own:.1f} | {gains[-1]:.2f} | {losses[-1]:.2f} | {seconds:.1f}"
            print(f"| {case.name} | {case.kind} | {case.noise} | {described(automatic)} | {figures} |", flush=True)
            least = WORST_GAIN if case.least_gain is None else case.least_gain
            if gains[-1] < least:
                misses.append(f"{case.name} ({case.noise}) gains {gains[-1]:.2f} dB, and should gain {least}")
        times.append(large_inputs(binary, Path(folder)))

    print(f"\n{len(cases)} images. Under the best: mean {np.mean(losses):.2f} dB, worst {max(losses):.2f}.")
    print(
        f"Over the default: mean {np.mean(gains):.2f} dB, least {min(gains):.2f}. Longest choice: {max(times):.1f} s."
    )
    if np.mean(losses) > MEAN_LOSS:
        misses.append(f"the mean loss is over {MEAN_LOSS} dB")
    if max(times) > SECONDS:
        misses.append(f"a choice took over {SECONDS} s for each channel")
    print(*(f"Missed: {miss}." for miss in misses), sep="\n")
    return 1 if misses else 0


if __name__ == "__main__":
    sys.exit(main())
