"""The speed targets. They are judged only on real hardware, and only from figures of one run."""

from collections.abc import Callable
from dataclasses import dataclass

from .machine import Machine
from .record import Target

FULL_SIDE = 2000


@dataclass
class Measurements:
    """The rates are voxel-iterations a second, on data that stays on the card."""

    cuda: float | None = None
    vulkan: float | None = None
    two_kernels: float | None = None
    ccpi: float | None = None
    prox_over_kernels: float | None = None
    cube_side: int = FULL_SIDE
    cube_seconds: float | None = None


def ratio(ours: float | None, theirs: float | None) -> float | None:
    return ours / theirs if ours and theirs else None


def target(name: str, wanted: str, is_met: Callable[[float], bool], value: float | None, unfair: str | None) -> Target:
    if unfair or value is None:
        return Target(name, wanted, value, "not judged", unfair or "A figure that it needs is missing.")
    return Target(name, wanted, value, "met" if is_met(value) else "missed")


def judge(measured: Measurements, machine: Machine) -> list[Target]:
    no_card = machine.lacks_real_cuda()
    card, adapter = (machine.devices.get(api, {}).get("name", "") for api in ("cuda", "vulkan"))
    other_card = None if machine.is_real("vulkan") and card == adapter else "Vulkan does not reach the same card."
    other_model = None if "H100" in card else "The target is for an H100."
    scaled = None if measured.cube_side == FULL_SIDE else f"The volume was scaled down to {measured.cube_side}³."

    def on_a_card(value: float | None) -> float | None:
        """A figure from software is kept out of this table, where it could be taken for a GPU's."""
        return None if no_card else value

    baseline, ccpi = (on_a_card(ratio(measured.cuda, peer)) for peer in (measured.two_kernels, measured.ccpi))
    vulkan = on_a_card(ratio(measured.vulkan, measured.cuda)) if machine.is_real("vulkan") else None
    cube = None if scaled else on_a_card(measured.cube_seconds)
    cube_name = f"Seconds for {FULL_SIDE}³ with 50 iterations, from Python"
    return [
        target("CUDA ÷ the two-kernel baseline", "at least 2.5", lambda value: value >= 2.5, baseline, no_card),
        target("CUDA ÷ CCPi's PD_TV", "over 1", lambda value: value > 1, ccpi, no_card),
        target("Vulkan ÷ CUDA", "at least 0.8", lambda value: value >= 0.8, vulkan, no_card or other_card),
        target(
            "Prox on 512³ ÷ its kernels", "at most 1.2", lambda value: value <= 1.2, measured.prox_over_kernels, no_card
        ),
        target(cube_name, "at most 5", lambda value: value <= 5, cube, no_card or scaled or other_model),
    ]
