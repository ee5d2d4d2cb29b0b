"""Checks and times stillvox on this machine's GPU, and writes one report. Each stage takes under 8 minutes."""

import argparse
import json
import platform
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from .bundle import FACTS, ROOT
from .correctness import run_correctness
from .machine import Machine
from .record import StageRecord, Step
from .report import Report, verdict
from .speed import run_speed
from .stage import Stage

STAGES = {"correctness": run_correctness, "speed": run_speed}


def bundle_facts() -> dict[str, str]:
    """Ends the program if the bundle cannot run here."""
    if not (ROOT / FACTS).exists():
        sys.exit("error: this is not a bundle; make one with benches/hardware/pack, unpack it, and use its `run`")
    facts: dict[str, str] = json.loads((ROOT / FACTS).read_text())
    library, version = platform.libc_ver()
    has_glibc = library == "glibc" and int(version.split(".")[1]) >= int(facts["glibc"].split(".")[1])
    if platform.machine() != facts["processor"] or not has_glibc:
        sys.exit(
            f"error: the bundle needs Linux on {facts['processor']} with glibc {facts['glibc']} or newer, and this is "
            f"{platform.platform()}; pack it on a system like this one"
        )
    return facts


def run_stage(name: str, facts: dict[str, str], report: Report) -> bool:
    record = report.stages[name] = StageRecord(time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime()), facts)
    with tempfile.TemporaryDirectory(prefix="stillvox-hardware-", ignore_cleanup_errors=True) as scratch:
        stage = Stage(record, Path(scratch), report.save)
        try:
            STAGES[name](stage, Machine(stage))
            record.finished = True
        except Exception as error:
            stage.add(Step("the runner itself", "failed", repr(error), log=traceback.format_exc()))
        stage.update()
    for target in record.targets:
        value = "" if target.value is None else f" is {target.value:.2f}"
        print(f"{target.verdict:19}{target.name}{value}, wanted {target.wanted}. {target.reason}")
    print(*record.notes, verdict(name, record), sep="\n", flush=True)
    return record.passed()


def main() -> None:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument("stage", nargs="?", choices=list(STAGES), help="default: both")
    parser.add_argument("--out", type=Path, default=Path("stillvox-report"), help="default: %(default)s")
    arguments = parser.parse_args()
    # These would end the program at once, and leave its step running.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, lambda number, _: sys.exit(128 + number))

    facts = bundle_facts()
    report = Report(arguments.out)
    passed = [run_stage(name, facts, report) for name in STAGES if arguments.stage in (None, name)]
    print(f"The report is {arguments.out / 'report.md'}, and its figures are in report.json beside it.")
    sys.exit(0 if all(passed) else 1)


if __name__ == "__main__":
    main()
