"""Runs the CUDA kernels under NVIDIA's compute-sanitizer."""

import array
import math
import os
import random
import re
import shutil

from .machine import Machine, reasons
from .process import Finished
from .record import Step
from .stage import Stage

# Several workgroups along each axis, and few enough voxels for racecheck, which is slow.
SHAPES = {"a volume": (17, 50, 35), "an image": (40, 510)}
# Only the blocked kernels share memory within a workgroup. On an image the two are the same.
BLOCKED_JOBS = [("blocked-large", "a volume"), ("blocked", "a volume"), ("blocked", "an image")]


def find_program() -> str | None:
    toolkits = filter(None, [os.environ.get("CUDA_HOME"), os.environ.get("CUDA_PATH"), "/usr/local/cuda"])
    folders = [*os.get_exec_path(), *(f"{toolkit}/bin" for toolkit in toolkits)]
    return shutil.which("compute-sanitizer", path=os.pathsep.join(folders))


def read_findings(step: Step, finished: Finished) -> None:
    output = finished.stdout + finished.stderr
    if "Device not supported" in output:
        step.outcome, step.summary = "skipped", "compute-sanitizer does not support this device or sandbox."
        return
    # Without this line, nothing shows that the sanitizer watched the run.
    step.figures = re.findall(r"=+ (\w+ SUMMARY: (\d+).*)", output)[-1]
    step.add_summary(f"{step.figures[0]}.")
    if step.outcome == "passed" and int(step.figures[1]) > 0:
        step.outcome = "failed"


def run_sanitizer(stage: Stage, machine: Machine) -> None:
    program = find_program()
    if obstacle := reasons(None if program else "compute-sanitizer is not installed.", machine.lacks_real_cuda()):
        stage.add(Step("compute-sanitizer", "skipped", obstacle))
        return

    def check(tool: str, title: str, line: str, seconds: float) -> Step:
        command = [str(program), "--tool", tool, "--error-exitcode", "9", stage.binary, *line.split()]
        return stage.run(f"{tool} of {title}", [*command, "--device", "cuda"], seconds, read_findings)

    if check("memcheck", "selftest", "selftest", 60).outcome == "skipped":
        return
    generator = random.Random(1)
    for tool in ("racecheck", "synccheck"):
        for kernel, kind in BLOCKED_JOBS:
            samples = array.array("f", (generator.random() for _ in range(math.prod(SHAPES[kind]))))
            (stage.scratch / "noise.raw").write_bytes(samples.tobytes())
            raw = f"noise.raw --raw {','.join(map(str, SHAPES[kind]))}:f32"
            line = f"denoise {raw} clean.npy --force --weight 0.1 --iterations 10 --kernel {kernel}"
            check(tool, f"{kernel} on {kind}", line, 30)
