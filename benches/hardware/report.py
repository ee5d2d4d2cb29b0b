"""Writes report.md, for reading, and report.json, which has every figure and log."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path

from .record import StageRecord, Step, Target

FORMAT = 1
SHOWN_LOG_LINES = 60


def table(*rows: list[str]) -> str:
    header, *body = ([cell.replace("|", "\\|").replace("\n", "; ") for cell in row] for row in rows)
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])


def verdict(name: str, stage: StageRecord) -> str:
    counts = Counter(step.outcome for step in stage.steps)
    steps = ", ".join(f"{count} {outcome}" for outcome, count in counts.items())
    targets = ", ".join(f"{count} {kind}" for kind, count in Counter(each.verdict for each in stage.targets).items())
    word = "passed" if stage.passed() else "FAILED" if stage.finished else "DID NOT FINISH"
    return f"The {name} stage {word}, after {stage.seconds:.0f} s. Steps: {steps or 'none'}." + (
        f" Targets: {targets}." if targets else ""
    )


def section(name: str, stage: StageRecord) -> list[str]:
    parts = [f"## {name.capitalize()}", verdict(name, stage), *(f"**{note}**" for note in stage.notes)]
    if stage.targets:
        rows = [
            [each.name, "" if each.value is None else f"{each.value:.2f}", each.wanted, each.verdict, each.reason]
            for each in stage.targets
        ]
        parts.append(table(["Target", "Measured", "Wanted", "Verdict", "Reason"], *rows))
    rows = [[step.name, step.outcome, f"{step.seconds:.0f}", step.summary] for step in stage.steps]
    parts.append(table(["Step", "Outcome", "Seconds", "Summary"], *rows))
    facts = {"Started": stage.started, "Bundle": f"{stage.bundle['version']}, commit {stage.bundle['commit']}"}
    parts.append(table(["Machine", ""], *map(list, (facts | stage.machine).items())))
    for step in stage.steps:
        if step.went_wrong() and step.log:
            lines = [line[:400] for line in step.log.splitlines()[-SHOWN_LOG_LINES:]]
            parts += [f"### The end of the output of: {step.name}", "\n".join(["````", *lines, "````"])]
    return parts


class Report:
    """Keeps the stages of an earlier report in the same folder, until they are run again."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.stages: dict[str, StageRecord] = {}
        folder.mkdir(parents=True, exist_ok=True)
        if not (path := folder / "report.json").exists():
            return
        try:
            earlier = json.loads(path.read_text(encoding="utf-8"))
            if earlier["stillvox_hardware_format"] != FORMAT:
                raise ValueError("another format")
            for name, stage in earlier["stages"].items():
                stage["steps"] = [Step(**step) for step in stage["steps"]]
                stage["targets"] = [Target(**target) for target in stage["targets"]]
                self.stages[name] = StageRecord(**stage)
        except (LookupError, TypeError, ValueError):
            raise SystemExit(f"error: {path} is not a report of format {FORMAT}; name another folder (--out)") from None

    def save(self) -> None:
        stages = sorted(self.stages.items())
        figures = {"stillvox_hardware_format": FORMAT, "stages": {name: asdict(stage) for name, stage in stages}}
        parts = [part for name, stage in stages for part in section(name, stage)]
        for name, text in [
            ("report.json", json.dumps(figures, indent=1)),
            ("report.md", "\n\n".join(["# stillvox on this machine", *parts])),
        ]:
            # A kill must not leave half a file.
            draft = self.folder / f"{name}.new"
            draft.write_text(text + "\n", encoding="utf-8")
            draft.replace(self.folder / name)
