"""The speed stage. The steps that the targets need come first, and the sweep takes what time is left."""

from .machine import APIS, Machine, reasons
from .process import Finished
from .record import Step
from .stage import Stage, json_lines
from .targets import FULL_SIDE, Measurements, judge, ratio

# What `stillvox bench` times its kernels on, on a card with over 6 GiB free.
RESIDENT_SHAPE = "128,768,768"
SOFTWARE_SIDE = 40
# The input and the result may take this share of the available RAM. The rest is for the denoiser's buffers.
ARRAYS_SHARE = 0.85
SWEEP = {"STILLVOX_QUEUE_STEPS": [1, 3, 4], "STILLVOX_STEP_SLICES": [24, 96], "STILLVOX_COPY_THREADS": [2, 4, 8]}
SPARE_STEP_SECONDS = 45


def read_bench(step: Step, finished: Finished) -> None:
    step.figures = json_lines(finished.stdout)[-1]
    device = step.figures["devices"][0]
    for row in [*device["kernels"], *device["streams"]]:
        if "error" in row:
            step.add_summary(f"Failed: {row['error']}.")
        elif "name" in row:
            step.add_summary(f"{row['name']}: {row['voxel_iterations_per_second'] / 1e9:.3g} G voxel-iterations/s.")
        else:
            extrapolated = ", extrapolated" if row["extrapolated"] else ""
            memory = f"{row['plan']['device_bytes'] / 2**30:.3g} GiB"
            step.add_summary(f"{row['shape'][0]}³ streamed in {memory}: {row['seconds']:.3g} s{extrapolated}.")


def bench(stage: Stage, machine: Machine, api: str) -> float | None:
    """The rate of the fastest kernel. Under 2 seconds, `bench` uses its smallest sizes."""
    command = [stage.binary, "bench", "--json", "--device", api, "--seconds", "40" if machine.is_real(api) else "1.5"]
    step = stage.run(title(machine, "bench", api), command, 75, read_bench, obstacle=machine.lacks_device(api))
    kernels = [kernel for device in (step.figures or {}).get("devices", []) for kernel in device.get("kernels", [])]
    return max(filter(None, (kernel.get("voxel_iterations_per_second") for kernel in kernels)), default=None)


def title(machine: Machine, what: str, api: str) -> str:
    is_software = api in machine.devices and not machine.is_real(api)
    return f"{what} on {api}" + (" (software: says nothing of a GPU)" if is_software else "")


def peer(stage: Stage, machine: Machine, name: str, worker_argument: str) -> float | None:
    obstacle = reasons(machine.lacks_package("cupy"), machine.lacks_real_cuda())
    step = stage.run_worker(name, ["peer_rate", worker_argument, RESIDENT_SHAPE], 45, obstacle=obstacle)
    return float(step.figures[0]["voxel_iterations_per_second"]) if step.figures else None


def prox(stage: Stage, machine: Machine) -> float | None:
    """A call's time over that of its kernels."""
    obstacle = reasons(machine.lacks_package("torch"), machine.lacks_real_cuda(), machine.lacks_wheel())
    step = stage.run_worker("Prox on 512³", ["prox_rate", "512,512,512"], 45, obstacle=obstacle)
    return ratio(step.figures[0]["seconds"], step.figures[0]["kernel_seconds"]) if step.figures else None


def cube_side(machine: Machine, api: str) -> int:
    if not machine.is_real(api):
        return SOFTWARE_SIDE
    fitting = int((ARRAYS_SHARE * machine.available_bytes / 8) ** (1 / 3))
    return min(max(fitting // 100 * 100, 100), FULL_SIDE)


def from_python(stage: Stage, machine: Machine, api: str) -> tuple[int, float | None]:
    """The cube's side, and the best time with the whole device budget."""
    side = cube_side(machine, api)
    if machine.is_real(api) and side < FULL_SIDE:
        needed = f"{8 * FULL_SIDE**3 / ARRAYS_SHARE / 1e9:.0f} GB"
        stage.record.notes.append(f"{FULL_SIDE}³ needs {needed} of available RAM, so it is scaled down to {side}³.")
    budget = "4GiB" if machine.is_real(api) else "1MiB"
    arguments = ["fresh_array", api, f"{side},{side},{side}", "--budget", budget, "--ramp"]
    obstacle = reasons(machine.lacks_device(api), machine.lacks_wheel())
    step = stage.run_worker(title(machine, f"{side}³ from Python", api), arguments, 240, obstacle=obstacle)
    return side, min((run["seconds"] for run in step.figures or [] if run["case"] == "whole"), default=None)


def sweep(stage: Stage, machine: Machine, api: str) -> None:
    """Each setting gets a process of its own. The slices keep their size, and there are a quarter as many."""
    side = cube_side(machine, api)
    shape = [side // 4, side, side]

    def run(variables: dict[str, str], obstacle: str | None = None) -> None:
        setting = " ".join(f"{name}={value}" for name, value in variables.items()) or "no setting changed"
        if stage.seconds_left() < SPARE_STEP_SECONDS:
            obstacle = "The stage had no time to spare."
        stage.run_worker(
            title(machine, f"{'×'.join(map(str, shape))} with {setting}", api),
            ["fresh_array", api, ",".join(map(str, shape))],
            SPARE_STEP_SECONDS,
            obstacle=obstacle,
            variables=variables,
        )

    if obstacle := reasons(machine.lacks_device(api), machine.lacks_wheel()):
        stage.add(Step("the sweep of settings", "skipped", obstacle))
        return
    run({})
    for name, values in SWEEP.items():
        for value in values:
            run({name: str(value)})


def run_speed(stage: Stage, machine: Machine) -> None:
    best_api = max(APIS, key=lambda api: (machine.is_real(api), api in machine.devices))
    measured = Measurements()

    def judge_so_far() -> None:
        stage.record.targets = judge(measured, machine)
        stage.update()

    measured.cuda = bench(stage, machine, "cuda")
    measured.two_kernels = peer(stage, machine, "the two-kernel baseline", "two-kernels")
    measured.ccpi = peer(stage, machine, "CCPi's PD_TV", "ccpi")
    measured.prox_over_kernels = prox(stage, machine)
    judge_so_far()
    measured.vulkan = bench(stage, machine, "vulkan")
    judge_so_far()
    measured.cube_side, measured.cube_seconds = from_python(stage, machine, best_api)
    judge_so_far()
    sweep(stage, machine, best_api)
