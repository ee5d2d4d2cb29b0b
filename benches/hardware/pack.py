"""Builds stillvox, and packs all that `run` needs into one archive. It needs Linux, cargo, maturin, pip and strip."""

import argparse
import json
import lzma
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from .bundle import BINARY, FACTS, ROOT, SITE, TEST_EXECUTABLES

NAME = "stillvox-hardware"
MOST_BYTES = 32 << 20
# The programs share most of their code. The dictionary is long enough to reach from each to the one before.
XZ_FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 128 << 20}]
# workers/peer_rate.py calls this version's PD_TV.
CCPI = "ccpi-regularisation-cupy==24.1.0"
FROM_THE_CHECKOUT = [
    "LICENSE-APACHE",
    "LICENSE-MIT",
    "benches/common.py",
    "benches/hardware",
    "benches/two_kernels.py",
    "docs/hardware.md",
    "tests/released",
    "tests/snapshots/command-line.txt",
]


def call(*command: str | Path) -> str:
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    if done.returncode != 0:
        sys.exit(f"error: `{' '.join(map(str, command))}` failed")
    return done.stdout.strip()


def built_executables(*arguments: str) -> list[dict[str, Any]]:
    messages = call("cargo", *arguments, "--locked", "--message-format=json-render-diagnostics").splitlines()
    return [message for message in map(json.loads, messages) if message.get("executable")]


def add_executables(folder: Path) -> None:
    (folder / BINARY).parent.mkdir()
    (binary,) = built_executables("build", "--release", "--bin", "stillvox")
    call("strip", "-o", folder / BINARY, binary["executable"])
    # The tests time nothing, so they have the dev profile, which a developer has usually built already.
    for message in built_executables("test", "--no-run", "--lib", "--test", "suite"):
        if message["profile"]["test"]:
            call("strip", "-o", folder / TEST_EXECUTABLES[message["target"]["kind"][0]], message["executable"])


def add_packages(folder: Path, wheels: Path) -> None:
    """The wheels are unpacked, since the archive could not compress them any further."""
    call("maturin", "build", "--release", "--locked", "--compatibility", "linux", "--out", wheels)
    options = ["--quiet", "--disable-pip-version-check", "--no-deps", "--only-binary=:all:"]
    call(sys.executable, "-m", "pip", "download", *options, "--dest", wheels, CCPI)
    for path in wheels.iterdir():
        with zipfile.ZipFile(path) as wheel:
            wheel.extractall(folder / SITE)


def add_checkout_files(folder: Path) -> None:
    for name in FROM_THE_CHECKOUT:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "pack", "pack.py"))
        else:
            shutil.copy(ROOT / name, folder / name)
    (folder / "run").symlink_to("benches/hardware/run")


def glibc_needed(folder: Path) -> str:
    """The newest version of a glibc symbol that any of the programs names."""
    programs = [path.read_bytes() for path in [*(folder / BINARY).parent.iterdir(), *(folder / SITE).rglob("*.so")]]
    minors = [int(minor) for program in programs for minor in re.findall(rb"\0GLIBC_2\.(\d+)", program)]
    return f"2.{max(minors, default=0)}"


def source_commit() -> str:
    if not shutil.which("git") or not (ROOT / ".git").exists():
        return "unknown"
    return call("git", "rev-parse", "--short", "HEAD") + (" with changes" if call("git", "status", "--short") else "")


def without_owner(member: tarfile.TarInfo) -> tarfile.TarInfo:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
    return member


def main() -> None:
    parser = argparse.ArgumentParser(prog="pack", description=__doc__)
    default = ROOT / "target" / "hardware" / f"{NAME}.tar.xz"
    parser.add_argument("archive", nargs="?", type=Path, default=default, help="default: %(default)s")
    archive = parser.parse_args().archive
    if missing := [tool for tool in ("cargo", "maturin", "strip") if not shutil.which(tool)]:
        sys.exit(f"error: packing needs {' and '.join(missing)} on the PATH")

    with tempfile.TemporaryDirectory() as scratch:
        folder, draft = Path(scratch, NAME), Path(scratch, "draft.tar.xz")
        folder.mkdir()
        add_checkout_files(folder)
        add_packages(folder, Path(scratch, "wheels"))
        add_executables(folder)
        facts = {
            "version": call(folder / BINARY, "--version"),
            "commit": source_commit(),
            "processor": platform.machine(),
            "glibc": glibc_needed(folder),
        }
        (folder / FACTS).write_text(json.dumps(facts, indent=1) + "\n")
        with lzma.open(draft, "wb", filters=XZ_FILTERS) as packed, tarfile.open(fileobj=packed, mode="w") as tar:
            tar.add(folder, NAME, filter=without_owner)
        size = draft.stat().st_size
        if size > MOST_BYTES:
            sys.exit(f"error: the bundle takes {size / 2**20:.1f} MiB, and may take {MOST_BYTES >> 20} MiB")
        archive.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(draft, archive)
    print(f"{archive}: {size / 2**20:.1f} MiB, for Linux on {facts['processor']} with glibc {facts['glibc']} or newer")


if __name__ == "__main__":
    main()
