"""What is known of a stage, in the form that report.json has."""

from dataclasses import dataclass, field
from typing import Any, Literal

Outcome = Literal["passed", "skipped", "failed", "timed out", "no time", "unfinished"]
Verdict = Literal["met", "missed", "not judged"]


@dataclass
class Step:
    name: str
    outcome: Outcome
    summary: str = ""
    seconds: float = 0.0
    command: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    figures: Any = None
    """All that the step reported, with any keys that this program does not know."""
    log: str = ""

    def add_summary(self, *sentences: str) -> None:
        self.summary = " ".join(filter(None, [self.summary, *sentences]))

    def went_wrong(self) -> bool:
        return self.outcome not in ("passed", "skipped")


@dataclass
class Target:
    name: str
    wanted: str
    value: float | None
    verdict: Verdict
    reason: str = ""


@dataclass
class StageRecord:
    started: str
    bundle: dict[str, str]
    machine: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    seconds: float = 0.0
    finished: bool = False

    def passed(self) -> bool:
        missed = any(target.verdict == "missed" for target in self.targets)
        return self.finished and not missed and not any(step.went_wrong() for step in self.steps)
