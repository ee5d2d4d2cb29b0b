"""Total variation for pyproximal's solvers. Copy the class, and use it in place of `pyproximal.TV`."""

from typing import Any, Unpack

import pyproximal
import stillvox


class TV(pyproximal.ProxOperator):  # type: ignore[misc]
    """`sigma` times the total variation of an array of shape `dims`, which the solvers hold flattened."""

    def __init__(self, dims: tuple[int, ...], sigma: float = 1.0, **options: Unpack[stillvox.Options]) -> None:
        super().__init__()
        self.dims, self.sigma, self.operator = dims, sigma, stillvox.Prox(**options)

    def __call__(self, x: Any) -> float:  # noqa: ANN401
        return self.sigma * self.operator.value(x.reshape(self.dims))

    def prox(self, x: Any, tau: float) -> Any:  # noqa: ANN401
        return self.operator(x.reshape(self.dims), self.sigma * tau).reshape(x.shape)
