"""Runs one command under a time limit, and leaves none of its processes behind."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO

# A process that is stuck in a driver may outlive SIGKILL. It is left behind after this long.
SECONDS_TO_DIE = 10
KEPT_OUTPUT_BYTES = 1 << 20


@dataclass(frozen=True)
class Finished:
    code: int | None
    """Negative for a signal, and None if the time ran out."""
    stdout: str
    stderr: str
    seconds: float


def end_of(file: IO[bytes]) -> str:
    file.seek(max(file.seek(0, os.SEEK_END) - KEPT_OUTPUT_BYTES, 0))
    return file.read(KEPT_OUTPUT_BYTES).decode(errors="replace")


def run_limited(command: list[str], seconds: float, folder: Path, environment: dict[str, str]) -> Finished:
    started = time.monotonic()
    # Reading a pipe would wait for every process that has inherited it, so the output goes to files.
    with tempfile.TemporaryFile(dir=folder) as stdout, tempfile.TemporaryFile(dir=folder) as stderr:
        try:
            child = subprocess.Popen(
                command,
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                preexec_fn=os.setpgrp,
            )
        except OSError as error:
            return Finished(127, "", f"cannot start it: {error}", 0.0)
        try:
            code = child.wait(seconds)
        except subprocess.TimeoutExpired:
            code = None
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(SECONDS_TO_DIE)
        return Finished(code, end_of(stdout), end_of(stderr), time.monotonic() - started)
