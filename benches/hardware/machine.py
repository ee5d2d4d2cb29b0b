"""Finds out what this machine has, and so which steps it can run."""

import importlib.metadata
import importlib.util
import os
import platform
import shutil
import sys
from typing import Any

from .process import Finished
from .record import Step
from .stage import Stage, json_lines

APIS = ("cuda", "vulkan")
RECORDED_VARIABLES = ("STILLVOX_", "CUDA_VISIBLE_DEVICES", "CUDA_EMULATOR_", "VK_DRIVER_FILES", "WGPU_")
PACKAGES = {"numpy": "NumPy", "torch": "PyTorch", "cupy": "CuPy", "jax": "JAX"}
# The wheel's `requires-python`.
OLDEST_PYTHON = (3, 11)


def is_real_gpu(device: dict[str, Any]) -> bool:
    """The emulated driver's cards call themselves discrete."""
    return device["kind"] in ("discrete", "integrated") and not device["name"].startswith("Emulated")


def read_devices(step: Step, finished: Finished) -> None:
    step.figures = json_lines(finished.stdout)[-1]["devices"]
    step.add_summary(*(f"{device['id']} is {device['name']} ({device['driver']})." for device in step.figures))


def installed_packages() -> str:
    """CuPy's package is named for its CUDA version, as in cupy-cuda12x."""
    found = {str(package.name).lower(): package.version for package in importlib.metadata.distributions()}
    return ", ".join(f"{name} {found[name]}" for name in sorted(found) if name in PACKAGES or name.startswith("cupy-"))


class Machine:
    def __init__(self, stage: Stage) -> None:
        self.cores = len(os.sched_getaffinity(0))
        facts = stage.record.machine
        facts["System"] = f"{platform.platform()}, {self.cores} cores"
        facts["Python"] = f"{platform.python_version()}, with {installed_packages() or 'no NumPy, PyTorch or CuPy'}"
        facts |= {name: value for name, value in sorted(os.environ.items()) if name.startswith(RECORDED_VARIABLES)}
        if shutil.which("nvidia-smi"):
            fields = "name,driver_version,memory.total,memory.used,pcie.link.gen.max,pcie.link.width.max"
            facts["nvidia-smi"] = stage.ask("nvidia-smi", f"--query-gpu={fields}", "--format=csv").stdout.strip()

        listed = stage.run("devices", [stage.binary, "devices", "--json"], 40, read_devices).figures or []
        self.devices: dict[str, dict[str, Any]] = {}
        for device in sorted(listed, key=lambda device: not is_real_gpu(device)):
            self.devices.setdefault(device["backend"], device)
        self.available_bytes: int = self.devices.get("cpu", {}).get("free_memory_bytes", 0)
        facts["Available RAM"] = f"{self.available_bytes / 1e9:.1f} GB"

        for api in APIS:
            if api not in self.devices:
                stage.record.notes.append(f"There is no {api} device, so nothing ran on that API.")
            elif not self.is_real(api):
                name = self.devices[api]["name"]
                stage.record.notes.append(f"The {api} device, {name}, is software. Its results say nothing of a GPU.")

    def is_real(self, api: str) -> bool:
        return api in self.devices and is_real_gpu(self.devices[api])

    # Each of these gives the reason why a step cannot run, or None if it can.

    def lacks_device(self, api: str) -> str | None:
        return None if api in self.devices else f"There is no {api} device."

    def lacks_real_cuda(self) -> str | None:
        return None if self.is_real("cuda") else "It needs a real CUDA card."

    def lacks_package(self, module: str) -> str | None:
        return None if importlib.util.find_spec(module) else f"{PACKAGES[module]} is not installed."

    def lacks_wheel(self) -> str | None:
        too_old = sys.version_info[:2] < OLDEST_PYTHON
        return "The wheel needs Python 3.11 or newer." if too_old else self.lacks_package("numpy")


def reasons(*obstacles: str | None) -> str | None:
    return " ".join(filter(None, obstacles)) or None
