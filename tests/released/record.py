"""Records what a release computes and writes, for tests/suite/released.rs to hold later code to.

    python tests/released/record.py BINARY WHEEL EMULATOR

BINARY and WHEEL are the release's own, and EMULATOR is the folder of the emulated CUDA driver. The fixtures go
to a new folder beside this file, named for the version. It needs Linux, NumPy, and an x86-64 with AVX2 and FMA.
"""

import argparse
import gzip
import importlib
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Checkpoints and parts know their input by its time of change, which git does not keep.
INPUT_CHANGED_SECONDS = 1_700_000_000
REPORTED = ["shape", "dtype", "weight", "iterations", "rms_error_bound", "rms_change", "certified", "converged"]

# A name, an input and the flags.
RESULTS = [
    ("accelerated", "volume", "--weight 0.1"),
    ("one-iteration", "volume", "--weight 0.1 --iterations 1"),
    ("strong-weight", "volume", "--weight 3 --iterations 130"),
    ("tigre", "volume", "--weight 0.07 --method tigre"),
    ("ramp", "volume", "--weight 0.1 --method ramp"),
    ("ramp-combined", "holes", "--weight 0.2 --nan keep --method ramp --norm anisotropic --spacing 1,2,3 --min 0"),
    ("anisotropic", "volume", "--weight 0.1 --norm anisotropic"),
    ("spacing", "volume", "--weight 0.1 --spacing 2.5,1,1.5"),
    ("bounds", "volume", "--weight 0.1 --min 0.05 --max 0.9"),
    ("nan-keep", "holes", "--weight 0.1 --nan keep"),
    ("combined", "holes", "--weight 0.2 --nan keep --method tigre --norm anisotropic --spacing 1,2,3 --min 0"),
    ("region", "volume", "--weight 0.1 --iterations 4 --region 2:6,:,7:13"),
    ("tolerance", "volume", "--weight 0.1 --tolerance 2e-3"),
    ("automatic-weight", "image", "--weight auto"),
    ("channels-last", "volume", "--weight 0.1 --axes YXC"),
    ("time-and-channels", "series", "--weight 0.1 --axes TZCYX"),
    ("line", "line", "--weight 0.3"),
    ("image", "image", "--weight 0.1"),
    ("image-tigre-spacing", "image", "--weight 0.1 --method tigre --spacing 1,2"),
    ("narrow-300x2x2", "300x2x2", "--weight 0.1"),
    ("narrow-40x30x3", "40x30x3", "--weight 0.1 --spacing 1,2,1.5"),
    ("narrow-200x3", "200x3", "--weight 0.1"),
    ("uint8", "uint8", "--weight 20"),
    ("int16", "int16", "--weight 900"),
    ("uint16-to-float32", "uint16", "--weight 900 --dtype f32"),
    ("int32", "int32", "--weight 1e7"),
    ("float16", "float16", "--weight 0.1"),
    ("float64", "float64", "--weight 0.1"),
    ("int16-to-uint8", "int16", "--weight 900 --dtype u8"),
]


def noisy(*shape: int) -> NDArray[np.float32]:
    """Diagonal bands of 0 and 1, so that every axis has edges, with noise of 0.1."""
    bands = np.indices(shape).sum(axis=0) // 7 % 2
    return np.asarray(bands + np.random.default_rng(1).normal(0, 0.1, shape), np.float32)


def inputs() -> dict[str, NDArray[Any]]:
    volume, small = noisy(7, 9, 19), noisy(5, 6, 11).astype(np.float64)
    return {
        "volume": volume,
        "holes": np.where(np.random.default_rng(2).random(volume.shape) < 0.15, np.float32("nan"), volume),
        "series": noisy(2, 4, 2, 5, 7),
        "line": noisy(150),
        "image": noisy(30, 37),
        "300x2x2": noisy(300, 2, 2),
        "40x30x3": noisy(40, 30, 3),
        "200x3": noisy(200, 3),
        "uint8": (small * 220 + 15).clip(0, 255).astype(np.uint8),
        "int16": (small * 9000 - 500).astype(np.int16),
        "uint16": (small * 9000 + 40000).astype(np.uint16),
        "int32": (small * 1e8).astype(np.int32),
        "float16": small.astype(np.float16),
        "float64": small / 3,
        "long": noisy(90, 5, 7),
        "short": noisy(40, 5, 7),
    }


class Recorder:
    def __init__(self, binary: Path, folder: Path, scratch: Path) -> None:
        self.binary, self.folder, self.scratch = binary, folder, scratch
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("STILLVOX_")}
        self.environment |= {"STILLVOX_DEVICE": "cpu", "STILLVOX_CHECKPOINT_SECONDS": "0"}

    def start(self, line: str, **variables: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [self.binary, *line.split(), "--json"],
            cwd=self.folder,
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )

    def run(self, line: str) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(self.start(line).communicate()[0])
        if "error" in report:
            sys.exit(f"{line}: {report['error']}")
        return report

    def add_input(self, name: str, array: NDArray[Any]) -> None:
        path, plain = self.folder / "inputs" / name, io.BytesIO()
        np.save(plain, array)
        path.write_bytes(gzip.compress(plain.getvalue(), mtime=0) if name.endswith(".gz") else plain.getvalue())
        os.utime(path, (INPUT_CHANGED_SECONDS, INPUT_CHANGED_SECONDS))

    def result(self, name: str, source: str, flags: str) -> dict[str, Any]:
        case = {"input": f"inputs/{source}.npy", "flags": flags, "result": f"results/{name}.npy"}
        report = self.run(f"denoise {case['input']} {case['result']} {flags}")
        return case | {"report": {key: report[key] for key in REPORTED}}

    def results(self) -> list[dict[str, Any]]:
        cases = {name: self.result(name, source, flags) for name, source, flags in RESULTS}
        # Another device may find a slightly different weight or count, so each is also recorded as it was found.
        weighed, counted = cases["automatic-weight"], cases["tolerance"]
        return [
            *cases.values(),
            weighed | {"flags": f"--weight {weighed['report']['weight']!r}"},
            counted | {"flags": f"--weight 0.1 --iterations {counted['report']['iterations']}"},
        ]

    def warm_start(self, wheel: Path) -> dict[str, Any]:
        """The command has no warm start, so this one comes from the wheel."""
        zipfile.ZipFile(wheel).extractall(self.scratch / "site")
        sys.path.insert(0, str(self.scratch / "site"))
        settings = {"weight": 0.15, "iterations": 9}
        denoiser = importlib.import_module("stillvox").Denoiser(warm_start=True, device="cpu", **settings)
        volume = np.load(self.folder / "inputs/volume.npy")
        self.add_input("changed.npy", volume + np.float32(0.1) * volume[::-1])
        sources = ["inputs/volume.npy", "inputs/changed.npy", "inputs/changed.npy"]
        results = [denoiser.run(np.load(self.folder / source)) for source in sources]
        np.save(self.folder / "results/warm-start.npy", results[-1])
        return settings | {"inputs": sources, "result": "results/warm-start.npy"}

    def checkpoint(
        self, case: dict[str, Any], output: str, budget: str, work: str, will_do: Callable[[dict[str, Any]], bool]
    ) -> dict[str, Any]:
        """Kills a run once its checkpoint will do. These runs are so short that it may take many tries.

        `work` is a pattern for the file of stored work, and may name the checkpoint's keys in braces.
        """
        partial = self.folder / f"{output}.partial"

        def record() -> Any:  # noqa: ANN401
            return json.loads((partial / "checkpoint.json").read_text())

        def is_ready() -> bool:
            try:
                return will_do(record())
            except FileNotFoundError:
                return False

        for _ in range(100):
            shutil.rmtree(partial, ignore_errors=True)
            (self.folder / output).unlink(missing_ok=True)
            with self.start(f"denoise {case['input']} {output} {case['flags']} --device-memory {budget}") as child:
                while child.poll() is None and not is_ready():
                    # Only a slow run keeps its state, so this one is paused for most of the time.
                    child.send_signal(signal.SIGCONT)
                    time.sleep(1e-5)
                    child.send_signal(signal.SIGSTOP)
                    time.sleep(0.02)
                child.kill()
            # A kill during a save leaves half-written files, which would only add to the fixtures' size.
            if is_ready() and not (self.folder / output).exists() and not list(partial.glob("*.new")):
                if len(found := list(partial.glob(work.format(**record())))) == 1:
                    return case | {"output": output, "work": found[0].relative_to(self.folder).as_posix()}
        sys.exit(f"no run to {output} could be interrupted at the right moment")

    def checkpoints(self) -> list[dict[str, Any]]:
        def partly_written(found: dict[str, Any]) -> bool:
            return found["state"] is None and 0 < found["sums"]["samples"] < 90 * 5 * 7 / 2

        def between_legs(found: dict[str, Any]) -> bool:
            return found["state"] is not None and found["state"]["steps"] < 100 and not found.get("next_state")

        def within_a_leg(found: dict[str, Any]) -> bool:
            leg = found.get("next_state")
            return bool(found["state"] and leg and leg["written"] and leg["steps"] < 100)

        one = self.result("one-pass", "long", "--weight 0.2 --iterations 6")
        several = self.result("several-passes", "short", "--weight 0.6 --iterations 160")
        return [
            self.checkpoint(one, "one-pass.npy", "30KiB", "draft/*", partly_written),
            self.checkpoint(one, "one-pass.npy.gz", "30KiB", "results.raw", partly_written),
            self.checkpoint(several, "between-legs.npy", "30KiB", "state-*-{state[steps]}.f32", between_legs),
            self.checkpoint(several, "within-a-leg.npy", "30KiB", "state-*-{next_state[steps]}.f32", within_a_leg),
        ]

    def parts(self) -> dict[str, Any]:
        """The volume has to span several chunks. It repeats one small block, so that they compress well."""
        block = np.random.default_rng(3).integers(0, 256, (3, 3, 3), np.uint8)
        self.add_input("periodic.npy.gz", np.tile(block, (23, 22, 21)))
        source, flags = "inputs/periodic.npy.gz", "--weight 30 --iterations 3 --dtype f64"
        self.run(f"denoise {source} results/parts.zarr {flags}")
        for index in (0, 2):
            self.run(f"denoise {source} half.zarr {flags} --part {index}/4")
        case = {"input": source, "flags": flags, "result": "results/parts.zarr"}
        return case | {"output": "half.zarr", "count": 4, "missing": [1, 3]}

    def tuning(self, emulator: Path) -> dict[str, Any]:
        """Starts a job that is large enough to be tuned, and ends it once the winner is on file."""
        np.save(self.scratch / "large.npy", noisy(128, 128, 128))
        line = f"denoise {self.scratch}/large.npy {self.scratch}/out.npy --weight 0.1 --iterations 128 --device cuda"
        with self.start(line, LD_LIBRARY_PATH=str(emulator), STILLVOX_CACHE_DIR="cache") as child:
            while not list(self.folder.glob("cache/tuning-*.txt")):
                try:
                    sys.exit(f"the run ended with code {child.wait(0.5)}, and left no tuning cache")
                except subprocess.TimeoutExpired:
                    pass
            child.kill()
        (path,) = self.folder.glob("cache/*")
        return {"file": f"cache/{path.name}", "kernel": path.read_text().splitlines()[-1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("binary", "wheel", "emulator"):
        parser.add_argument(name, type=lambda text: Path(text).resolve(strict=True))
    arguments = parser.parse_args()
    if not {"avx2", "fma"} <= set(Path("/proc/cpuinfo").read_text().split()):
        sys.exit("the fixtures hold the bits of a processor with AVX2 and FMA, which this one lacks")
    version = subprocess.check_output([arguments.binary, "--version"], text=True).split()[-1]
    target = Path(__file__).parent / version
    if target.exists():
        sys.exit(f"{target} exists, and the fixtures of a release are never recorded again")

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, version)
        for name in ("inputs", "results"):
            (folder / name).mkdir(parents=True)
        recorder = Recorder(arguments.binary, folder, Path(scratch))
        for name, array in inputs().items():
            recorder.add_input(f"{name}.npy", array)
        manifest = {
            "version": version,
            "input_changed_seconds": INPUT_CHANGED_SECONDS,
            "results": recorder.results(),
            "checkpoints": recorder.checkpoints(),
            "parts": recorder.parts(),
            "warm_start": recorder.warm_start(arguments.wheel),
            "tuning": recorder.tuning(arguments.emulator),
        }
        (folder / "manifest.json").write_text(json.dumps(manifest, indent=1) + "\n")
        shutil.copytree(folder, target)


if __name__ == "__main__":
    main()
