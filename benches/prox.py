"""What `stillvox.Prox` gains inside a solver, on the CPU. It needs the wheel, and exits with 1 on a miss.

python benches/prox.py [warm] [overhead] [peers]

`peers` also needs PyTorch, deepinv and pyproximal.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import stillvox
from common import ROOT, noisy_slabs
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

Image = NDArray[np.float32]
WEIGHT = 0.02
MOST_OVERHEAD, LEAST_SPEEDUP = 1.3, 20
# A solver has arrived when its objective is within this share of the least.
CLOSE = 1e-3
INNER_COUNTS, MOST_STEPS = [3, 5, 10, 20, 50, 100], 150


def blur(image: Image) -> Image:
    """It is its own adjoint, and has a norm of 1."""
    return np.asarray(uniform_filter(image, 5, mode="wrap"))


def blurred_balls(shape: tuple[int, ...]) -> Image:
    rng, grid, truth = np.random.default_rng(2), np.indices(shape).T, np.zeros(shape[::-1], np.float32)
    for _ in range(12):
        truth[np.linalg.norm(grid - rng.uniform(0, shape), axis=-1) < rng.uniform(0.08, 0.25) * shape[0]] = rng.random()
    return blur(np.ascontiguousarray(truth.T)) + 0.05 * rng.standard_normal(shape, dtype=np.float32)


def objective(x: Image, measured: Image) -> float:
    """In NumPy, so that no solver is judged by its own code."""
    slopes = [np.diff(x.astype(float), axis=axis, append=np.take(x, [-1], axis)) for axis in range(x.ndim)]
    return float(0.5 * np.square(blur(x) - measured, dtype=float).sum() + WEIGHT * np.linalg.norm(slopes, axis=0).sum())


def fista(measured: Image, prox: stillvox.Prox, steps: int) -> Image:
    """Its step jumps about between a half and the whole of the longest that is safe."""
    x = ahead = measured
    for k, step in enumerate(np.random.default_rng(3).uniform(0.5, 1, steps).tolist()):
        last, x = x, prox(ahead - step * blur(blur(ahead) - measured), step * WEIGHT)
        ahead = x + k / (k + 3) * (x - last)
    return x


def warm() -> Iterator[str]:
    measured = blurred_balls((64, 64, 64))
    for steps in (30, 100):
        proxes = [
            stillvox.Prox(iterations=count, warm_start=is_warm)
            for count, is_warm in [(10, True), (50, False), (10, False)]
        ]
        ten_warm, fifty_cold, ten_cold = (objective(fista(measured, prox, steps), measured) for prox in proxes)
        print(f"FISTA on 64³ after {steps} steps: {ten_warm:.4f} with 10 warm iterations, ", end="")
        print(f"{fifty_cold:.4f} with 50 cold, and {ten_cold:.4f} with 10 cold")
        if ten_warm > fifty_cold:
            yield f"10 warm iterations fall short of 50 cold ones after {steps} steps"


def overhead() -> Iterator[str]:
    """The kernels' time is the report's own account of the same calls."""
    noisy = noisy_slabs((256, 256))
    x = noisy.copy()
    for label, out in [("a new array", None), ("out=", np.empty_like(x)), ("out=x", x)]:
        prox, calls, kernels = stillvox.Prox(iterations=10, device="cpu"), [], []
        for call in range(2000):
            # A solver writes the input just before each call.
            x[:] = noisy
            started = time.perf_counter()
            prox(x, 0.1 + 0.01 * (call % 3), out=out)
            calls.append(time.perf_counter() - started)
            kernels.append(prox.report.stage_seconds["device"] if prox.report else 0)
        whole, kernel = np.median(calls), np.median(kernels)
        print(f"10 iterations on 256² into {label}: {1e6 * whole:.0f} µs, of which the kernels take ", end="")
        print(f"{1e6 * kernel:.0f}: a ratio of {whole / kernel:.2f}")
        if whole > MOST_OVERHEAD * kernel:
            yield f"a call into {label} takes over {MOST_OVERHEAD} times its kernels' time"


class Arrived(Exception):
    pass


def seconds_in_prox(solve: Callable[[Any], object], tv: Any, has_arrived: Callable[[Any], bool], most: float) -> float:  # noqa: ANN401
    """Until a proximal step's result has arrived. It is infinite if that takes over `most`, or too many steps."""
    step, seconds = tv.prox, 0.0

    def timed(*arguments: object, **options: object) -> object:
        nonlocal seconds
        started = time.perf_counter()
        result = step(*arguments, **options)
        seconds += time.perf_counter() - started
        if seconds > most or has_arrived(result):
            raise Arrived
        return result

    tv.prox = timed
    try:
        solve(tv)
    except Arrived:
        return seconds if seconds <= most else np.inf
    return np.inf


def fastest(
    solve: Callable[[Any], object], make_tv: Callable[[int], object], measured: Image, goal: float
) -> tuple[float, int]:
    """Each TV gets the count of inner iterations that suits it best."""

    def has_arrived(x: object) -> bool:
        return objective(np.asarray(x).reshape(measured.shape), measured) <= goal

    best = np.inf, 0
    for count in INNER_COUNTS:
        best = min(best, (seconds_in_prox(solve, make_tv(count), has_arrived, best[0]), count))
    return best


def pyproximal_case(
    measured: Image,
) -> tuple[Callable[[Any], object], Callable[[int], object], Callable[[int], object]]:
    import pylops
    import pyproximal
    from pyproximal_tv import TV

    def flat_blur(x: Image) -> Image:
        return blur(x.reshape(measured.shape)).ravel()

    operator = pylops.FunctionOperator(flat_blur, flat_blur, measured.size, dtype="float32")
    fit, solver = pyproximal.L2(Op=operator, b=measured.ravel()), pyproximal.optimization.primal.ProximalGradient
    solve = partial(solver, fit, x0=measured.ravel(), tau=1.0, niter=MOST_STEPS, acceleration="fista")
    return (
        solve,
        lambda count: TV(measured.shape, WEIGHT, iterations=count, device="cpu"),
        partial(pyproximal.TV, measured.shape, WEIGHT, rtol=0),
    )


def deepinv_case(measured: Image) -> tuple[Callable[[Any], object], Callable[[int], object], Callable[[int], object]]:
    import deepinv
    import torch
    from deepinv_tv import TVPrior

    def tensor_blur(x: torch.Tensor, **_: object) -> torch.Tensor:
        return torch.from_numpy(blur(x[0, 0].numpy()))[None, None]

    def solve(prior: object) -> object:
        solver = deepinv.optim.FISTA(deepinv.optim.L2(), prior, lambda_reg=WEIGHT, stepsize=1.0, max_iter=MOST_STEPS)
        return solver(torch.from_numpy(measured)[None, None], deepinv.physics.LinearPhysics(tensor_blur, tensor_blur))

    axes = "TC" + "ZYX"[-measured.ndim :]
    return (
        solve,
        lambda count: TVPrior(iterations=count, axes=axes, device="cpu"),
        lambda count: deepinv.optim.TVPrior(n_it_max=count),
    )


def peers() -> Iterator[str]:
    sys.path.append(str(ROOT / "python/examples"))
    for shape in [(256, 256), (64, 64, 64)]:
        measured, shown = blurred_balls(shape), "×".join(map(str, shape))
        goal = (1 + CLOSE) * objective(fista(measured, stillvox.Prox(iterations=50), 400), measured)
        for name, case in [("pyproximal", pyproximal_case), ("deepinv", deepinv_case)]:
            solve, *tvs = case(measured)
            (ours, our_count), (theirs, their_count) = (fastest(solve, tv, measured, goal) for tv in tvs)
            print(f"{name} on {shown}: {1e3 * ours:.1f} ms with {our_count} of our iterations a step, and ", end="")
            print(f"{1e3 * theirs:.0f} ms with {their_count} of its own: {theirs / ours:.0f} times as long", flush=True)
            if not LEAST_SPEEDUP * ours <= theirs < np.inf:
                yield f"{name}'s TV on {shown} does not arrive, or takes under {LEAST_SPEEDUP} times as long as ours"


def main() -> None:
    parts = {"warm": warm, "overhead": overhead, "peers": peers}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    if misses := [miss for name in sys.argv[1:] or parts for miss in parts[name]()]:
        sys.exit(f"Missed: {'; '.join(misses)}.")


if __name__ == "__main__":
    main()
