"""Runs the Rust tests of one API, and accounts for each test by name."""

import os
import re
from functools import partial
from pathlib import Path

from .bundle import ROOT, TEST_EXECUTABLES
from .machine import APIS, Machine
from .process import Finished
from .record import Step
from .stage import NO_TIME, Stage

MOST_THREADS = 8
LISTING_SECONDS = 10
SECONDS_FOR_ONE_TEST = 40
# The tests are dev builds, which load Vulkan's validation layers where those are installed, and most of their launches
# are too small to repay lavapipe's worker threads. With both on, they would not fit in the stage's time.
OFF_UNLESS_SET = ("WGPU_VALIDATION", "LP_NUM_THREADS")


def read_results(names: list[str], step: Step, finished: Finished) -> None:
    results = dict(re.findall(r"^test (\S+)(?: - should panic)? \.\.\. (ok|FAILED|ignored)", finished.stdout, re.M))
    # The harness counts a test that skips as passed.
    skipped = dict(re.findall(r"SKIPPED (\S+): (.*)", finished.stderr))
    step.figures = {
        "passed": [name for name in names if results.get(name) == "ok" and name not in skipped],
        "failed": [name for name in names if results.get(name) == "FAILED"],
        "unfinished": [name for name in names if name not in results],
        "skipped": skipped | {name: "it is marked as slow" for name in names if results.get(name) == "ignored"},
        "crashed": finished.code is not None and finished.code < 0,
    }
    step.add_summary(f"{len(step.figures['passed'])} of {len(names)} tests passed.")
    for kind in ("failed", "unfinished"):
        if found := step.figures[kind]:
            step.add_summary(f"{len(found)} {kind}: {', '.join(found[:8])}{', and more' if len(found) > 8 else ''}.")
            step.outcome = "failed" if step.outcome == "passed" else step.outcome
    step.add_summary(*(f"Skipped {name}, since {reason}." for name, reason in step.figures["skipped"].items()))


def run_named(stage: Stage, title: str, executable: Path, names: list[str], threads: int, seconds: float) -> Step:
    # Captured output is printed at the end, so a hang or a crash would lose the messages of earlier failures.
    command = [str(executable), "--exact", "--nocapture", f"--test-threads={threads}", "--color=never", *names]
    variables = {name: os.environ.get(name, "0") for name in OFF_UNLESS_SET} | {"STILLVOX_TEST_LIST_SKIPS": "1"}
    return stage.run(title, command, seconds, partial(read_results, names), variables=variables)


def run_test_set(stage: Stage, machine: Machine, reserved_seconds: float) -> None:
    """Leaves `reserved_seconds` of the stage's time for later steps."""
    # With two threads or more, a test that hangs does not hold up the others.
    threads = min(max(machine.cores, 2), MOST_THREADS)
    jobs = [(api, ROOT / name) for api in APIS for name in TEST_EXECUTABLES.values()]
    for index, (api, executable) in enumerate(jobs):
        title = f"{executable.name} on {api}"
        if obstacle := machine.lacks_device(api):
            stage.add(Step(title, "skipped", obstacle))
            continue
        if stage.seconds_left() < LISTING_SECONDS:
            stage.add(Step(title, "no time", NO_TIME))
            continue
        listing = stage.ask(str(executable), "--list", f"::{api}::", seconds=LISTING_SECONDS)
        if not (names := re.findall(r"^(\S+): test$", listing.stdout, re.M)):
            stage.add(Step(title, "failed", "It listed no tests.", log=listing.stderr))
            continue

        # A step that hangs leaves half of the time to those after it.
        is_last = not any(later in machine.devices for later, _ in jobs[index + 1 :])
        seconds = max((stage.seconds_left() - reserved_seconds) / (1 if is_last else 2), 20)
        time_left_after = stage.seconds_left() - seconds
        step = run_named(stage, title, executable, names, threads, seconds)
        # A crash in a driver takes every test in the process with it, so those get a process each.
        for name in step.figures["unfinished"] if step.figures and step.figures["crashed"] else []:
            if (limit := min(stage.seconds_left() - time_left_after, SECONDS_FOR_ONE_TEST)) < 10:
                break
            run_named(stage, f"{name}, by itself", executable, [name], 1, limit)
