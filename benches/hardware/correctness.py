"""The correctness stage. The short steps come first, so that a slow test set cannot crowd them out."""

from .machine import APIS, PACKAGES, Machine, reasons
from .process import Finished
from .record import Step
from .rust_tests import run_test_set
from .sanitizer import run_sanitizer
from .stage import Stage, json_lines

SANITIZER_SECONDS = 60


def read_selftest(step: Step, finished: Finished) -> None:
    step.figures = json_lines(finished.stdout)[-1]
    checks = [check for device in step.figures["devices"] for check in device["checks"]]
    failed = [check for check in checks if not check["passed"]]
    step.summary = f"{len(checks) - len(failed)} of {len(checks)} checks passed."
    step.add_summary(*(f"{check['name']} ({check['kernel']}): {check['detail']}." for check in failed[:8]))


def run_correctness(stage: Stage, machine: Machine) -> None:
    for api in APIS:
        command = [stage.binary, "selftest", "--json", "--device", api]
        stage.run(f"selftest on {api}", command, 60, read_selftest, obstacle=machine.lacks_device(api))

    for api in APIS:
        # A race shows only when the whole card is busy, which the selftest's small volumes do not achieve.
        shapes = ["200,500,517", "3000,4099"] if machine.is_real(api) else ["17,50,35", "40,510"]
        obstacle = reasons(machine.lacks_device(api), machine.lacks_wheel())
        title = f"each kernel against the plain one on {api}"
        stage.run_worker(title, ["kernel_bits", api, *shapes], 45, obstacle=obstacle)

    for module in ("torch", "cupy"):
        obstacle = reasons(machine.lacks_package(module), machine.lacks_real_cuda(), machine.lacks_wheel())
        title = f"DLPack into {PACKAGES[module]} on a delayed stream"
        stage.run_worker(title, ["delayed_stream", module], 60, obstacle=obstacle)

    for module in ("torch", "cupy", "jax"):
        obstacle = reasons(machine.lacks_package(module), machine.lacks_real_cuda(), machine.lacks_wheel())
        stage.run_worker(f"Prox on {PACKAGES[module]}'s arrays", ["prox_on_card", module], 60, obstacle=obstacle)

    obstacle = reasons(machine.lacks_package("torch"), machine.lacks_real_cuda(), machine.lacks_wheel())
    stage.run_worker("prefetch and DataLoader in PyTorch", ["torch_loader"], 60, obstacle=obstacle)

    run_test_set(stage, machine, SANITIZER_SECONDS if machine.is_real("cuda") else 0)
    run_sanitizer(stage, machine)
