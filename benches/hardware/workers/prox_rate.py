"""Times repeated calls of `stillvox.Prox` on a PyTorch tensor that stays on the card, beside the time of their kernels.

The argument is the tensor's shape. PyTorch's profiler gives the kernels' time, which leaves out copies and gaps.
"""

import importlib
import sys
import time

import stillvox

from . import WEIGHT, emit, parse_shape, skip

CALLS, ITERATIONS = 30, 10


def main() -> None:
    torch = importlib.import_module("torch")
    if not torch.cuda.is_available():
        skip("This PyTorch cannot use CUDA.")
    x = 0.1 * torch.randn(parse_shape(sys.argv[1]), device="cuda:0")
    out, prox = torch.empty_like(x), stillvox.Prox(iterations=ITERATIONS)

    def seconds_a_call() -> float:
        torch.cuda.synchronize()
        started = time.perf_counter()
        for call in range(CALLS):
            prox(x, WEIGHT * (1 + call % 3 / 10), out=out)
        torch.cuda.synchronize()
        return (time.perf_counter() - started) / CALLS

    seconds = min(seconds_a_call() for _ in range(3))
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        seconds_a_call()
    events = [event for event in profile.key_averages() if event.device_type == torch.autograd.DeviceType.CUDA]
    on_card = {event.key: event.device_time_total / 1e6 / CALLS for event in events}
    kernel_seconds = sum(own for name, own in on_card.items() if not name.startswith(("Memcpy", "Memset")))
    summary = f"{1e3 * seconds:.3g} ms a call, of which the kernels take {1e3 * kernel_seconds:.3g}."
    emit(summary, seconds=seconds, kernel_seconds=kernel_seconds, on_card=on_card)


if __name__ == "__main__":
    main()
