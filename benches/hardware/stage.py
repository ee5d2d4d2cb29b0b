"""A stage is a series of steps with one deadline. Each step is a process, and no failure stops the next one."""

import json
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .bundle import BINARY, ROOT, SITE
from .process import Finished, run_limited
from .record import Outcome, StageRecord, Step
from .workers import SKIP_CODE

# With the time that the last step may take to die, and the report, this stays under 8 minutes.
STAGE_SECONDS = 450
SHORTEST_STEP_SECONDS = 5
KEPT_LOG_CHARACTERS = 12_000
NO_TIME = "Skipped, since the stage's time was used up."

# Fills in a step's summary and figures from its output, and may change its outcome.
Reader = Callable[[Step, Finished], None]


def json_lines(text: str) -> list[Any]:
    """Drivers print to stdout too, and a kill may cut the last line, so other lines are passed over."""
    found = []
    for line in text.splitlines():
        try:
            found += [json.loads(line)] if line.startswith("{") else []
        except ValueError:
            pass
    return found


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2][:300]


def describe_end(finished: Finished, limit: float) -> tuple[Outcome, str]:
    if finished.code is None:
        return "timed out", f"Killed at its limit of {limit:.0f} s."
    if finished.code < 0:
        return "failed", f"Ended by signal {-finished.code} ({signal.strsignal(-finished.code)})."
    if finished.code == SKIP_CODE:
        return "skipped", last_line(finished.stderr)
    if finished.code != 0:
        return "failed", f"Exit code {finished.code}: {last_line(finished.stderr or finished.stdout).rstrip('.')}."
    return "passed", ""


def read_worker(step: Step, finished: Finished) -> None:
    step.figures = json_lines(finished.stdout)
    step.add_summary(*(line["summary"] for line in step.figures))


class Stage:
    def __init__(self, record: StageRecord, scratch: Path, save: Callable[[], None]) -> None:
        self.record, self.scratch, self.save = record, scratch, save
        self.started = time.monotonic()
        self.binary = str(ROOT / BINARY)
        python_path = [str(ROOT / SITE), str(ROOT / "benches"), os.environ.get("PYTHONPATH")]
        # A test that lacks its data must skip, and no test may rewrite a snapshot.
        unwanted = ("STILLVOX_TEST_STRICT", "STILLVOX_TEST_BLESS")
        self.environment = {name: value for name, value in os.environ.items() if name not in unwanted} | {
            "PYTHONPATH": os.pathsep.join(filter(None, python_path)),
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
            "TMPDIR": str(scratch),
            "STILLVOX_CACHE_DIR": str(scratch / "tuning"),
            "CUPY_CACHE_DIR": str(scratch / "cupy"),
            "CARGO_MANIFEST_DIR": str(ROOT),
            "CARGO_BIN_EXE_stillvox": self.binary,
        }

    def seconds_left(self) -> float:
        return STAGE_SECONDS - (time.monotonic() - self.started)

    def ask(self, *command: str, seconds: float = 10) -> Finished:
        """Runs a quick command that is no step of its own."""
        return run_limited(list(command), min(seconds, max(self.seconds_left(), 0)), self.scratch, self.environment)

    def update(self) -> None:
        self.record.seconds = time.monotonic() - self.started
        self.save()

    def add(self, step: Step) -> Step:
        self.record.steps.append(step)
        return self.conclude(step)

    def conclude(self, step: Step) -> Step:
        print(f"{step.outcome:10}{step.seconds:5.0f} s  {step.name}: {step.summary}", flush=True)
        self.update()
        return step

    def run(
        self,
        name: str,
        command: list[str],
        seconds: float,
        read: Reader,
        *,
        obstacle: str | None = None,
        variables: dict[str, str] | None = None,
    ) -> Step:
        """Runs a step for at most `seconds`. An `obstacle` is a reason to skip it."""
        if obstacle:
            return self.add(Step(name, "skipped", obstacle))
        limit = min(seconds, self.seconds_left())
        if limit < SHORTEST_STEP_SECONDS:
            return self.add(Step(name, "no time", NO_TIME))

        # If this process is killed, the report names the step that it was in.
        step = Step(name, "unfinished", command=command, variables=variables or {})
        self.record.steps.append(step)
        self.update()
        finished = run_limited(command, limit, self.scratch, self.environment | step.variables)
        (step.outcome, step.summary), step.seconds = describe_end(finished, limit), finished.seconds
        step.log = "\n".join(text[-KEPT_LOG_CHARACTERS:] for text in (finished.stdout, finished.stderr) if text)
        try:
            read(step, finished)
        except (LookupError, TypeError, ValueError):
            if step.outcome == "passed":
                step.outcome, step.summary = "failed", "Its output was not as expected."
                step.log += traceback.format_exc()
        return self.conclude(step)

    def run_worker(
        self,
        name: str,
        arguments: list[str],
        seconds: float,
        *,
        obstacle: str | None,
        variables: dict[str, str] | None = None,
    ) -> Step:
        """`arguments` start with the name of a module in `workers`."""
        command = [sys.executable, "-m", f"hardware.workers.{arguments[0]}", *arguments[1:]]
        return self.run(name, command, seconds, read_worker, obstacle=obstacle, variables=variables)
