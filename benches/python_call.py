"""`stillvox.denoise` from Python beside the same call from Rust, on 256³ floats. They take turns; the best counts.

Install the wheel first. If it is not a release build, give its cargo profile as the argument.
"""

import json
import subprocess
import sys
import tempfile

import stillvox
from common import ROOT, best_seconds, noisy_slabs

ROUNDS = 15
TARGET = 1.05


def main(profile: str = "release") -> None:
    command = ["cargo", "build", "--profile", profile, "--bench", "python_call", "--message-format=json"]
    lines = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    [program] = [note["executable"] for note in map(json.loads, lines) if "python_call" in str(note.get("executable"))]

    volume, rust, python = noisy_slabs((256, 256, 256)), [], []
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer,
    ):
        assert peer.stdout
        volume.tofile(f"{folder}/in.raw")
        for _ in range(ROUNDS):
            print(f"{folder}/in.raw", file=peer.stdin, flush=True)
            rust.append(float(peer.stdout.readline()))
            python.append(best_seconds(lambda: stillvox.denoise(volume, 0.067), 1))

    ratio = min(python) / min(rust)
    print(f"Rust    {min(rust):.3f} s\nPython  {min(python):.3f} s\nratio   {ratio:.3f}")
    if ratio > TARGET:
        sys.exit(f"the Python call costs {ratio:.3f} times the Rust call, and the target is {TARGET}")


if __name__ == "__main__":
    main(*sys.argv[1:])
