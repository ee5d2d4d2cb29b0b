"""Checks `stillvox.Prox` on a real library's arrays against the CPU. The argument is `torch`, `cupy` or `jax`.

PyTorch's and CuPy's stream is kept busy before the calls. So a call that is not ordered with it reads an input that
has not been written yet, and one that waits for the card finds the stream idle afterwards.
"""

import importlib
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import stillvox
from common import noisy_slabs
from numpy.typing import NDArray

from . import emit, skip
from .delayed_stream import DELAY_CYCLES, SPIN

WEIGHTS = [0.1, 0.05, 0.2, 0.12, 0.07]


@dataclass
class Library:
    upload: Callable[[NDArray[Any]], Any]
    download: Callable[[Any], NDArray[Any]]
    delay: Callable[[], object] = lambda: None
    is_idle: Callable[[], bool] | None = None


def torch_library() -> Library:
    torch = importlib.import_module("torch")
    if not torch.cuda.is_available():
        skip("This PyTorch cannot use CUDA.")
    torch.cuda.set_stream(stream := torch.cuda.Stream())
    return Library(
        lambda values: torch.tensor(values).cuda(),
        lambda array: array.cpu().numpy(),
        lambda: torch.cuda._sleep(DELAY_CYCLES),
        stream.query,
    )


def cupy_library() -> Library:
    cupy = importlib.import_module("cupy")
    stream, spin = cupy.cuda.Stream(non_blocking=True), cupy.RawKernel(SPIN, "spin")
    stream.use()
    return Library(cupy.asarray, cupy.asnumpy, lambda: spin((1,), (1,), (np.int64(DELAY_CYCLES),)), lambda: stream.done)


def jax_library() -> Library:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = importlib.import_module("jax")
    if jax.default_backend() != "gpu":
        skip("This JAX cannot use CUDA.")
    return Library(jax.numpy.asarray, np.asarray)


def solve(prox: stillvox.Prox, measured: Any, select: Callable[[Any], Any], is_in_place: bool) -> Any:  # noqa: ANN401
    x = select(measured)
    for weight in WEIGHTS:
        stepped = select(measured * 1)
        stepped += x
        stepped *= 0.5
        x = prox(stepped, weight, out=stepped if is_in_place else None)
    return x * 1


def main() -> None:
    library = {"torch": torch_library, "cupy": cupy_library, "jax": jax_library}[sys.argv[1]]()
    volume = noisy_slabs((60, 150, 202))
    cases: list[tuple[str, NDArray[Any], Callable[[Any], Any], bool, dict[str, Any]]] = [
        ("A new array", volume, lambda x: x, False, {}),
        ("In place", volume, lambda x: x, sys.argv[1] != "jax", {"kernel": "blocked-large", "min": 0}),
        ("Strided", volume, lambda x: x[:, ::2, 1:], sys.argv[1] != "jax", {}),
        ("Complex", volume.view(np.complex64), lambda x: x, False, {}),
        ("TGV", volume, lambda x: x, False, {"model": "tgv"}),
    ]
    if sys.argv[1] == "cupy":
        cases.append(("Reversed", volume, lambda x: x[::-1], True, {}))
    for name, values, select, is_in_place, options in cases:
        prox, on_cpu = (stillvox.Prox(iterations=10, device=device, **options) for device in ("cuda:0", "cpu"))
        measured, was_idle = library.upload(values), False
        # The first round allocates and loads kernels, either of which may wait for the whole card.
        for _ in range(2):
            expected = solve(on_cpu, values, select, is_in_place)
            library.delay()
            result = solve(prox, measured, select, is_in_place)
            was_idle = library.is_idle is not None and library.is_idle()
            error = float(np.abs(library.download(result) - expected).max() / np.abs(expected).max())
            if type(result) is not type(measured) or not error <= 1e-5:
                sys.exit(f"{name}: the result is a {type(result).__name__}, and {error:.2g} away from the CPU's.")
        if was_idle:
            sys.exit(f"{name}: a call waited for the card.")
        if not np.isclose(prox.value(result), on_cpu.value(expected), rtol=1e-3):
            sys.exit(f"{name}: the value is not the CPU's.")
        emit(f"{name}: within {error:.1g} of the CPU.", error=error)


if __name__ == "__main__":
    main()
