"""Total variation for deepinv's solvers. Copy the class, and use it in place of `deepinv.optim.TVPrior`."""

from typing import Unpack

import deepinv
import stillvox
import torch


class TVPrior(deepinv.optim.Prior):  # type: ignore[misc]
    """For a batch of images, whose axes are the batch, the channel, y and x. For volumes, give `axes="TCZYX"`."""

    def __init__(self, **options: Unpack[stillvox.Options]) -> None:
        super().__init__()
        options.setdefault("axes", "TCYX")
        self.explicit_prior, self.operator = True, stillvox.Prox(**options)
        # It measures one image at a time, so it has other buffers than the batch.
        self.measure = stillvox.Prox(warm_start=False, **options)

    def fn(self, x: torch.Tensor, *_: object, **__: object) -> torch.Tensor:
        return x.new_tensor([self.measure.value(image[None]) for image in x])

    def prox(self, x: torch.Tensor, *_: object, gamma: float = 1.0, **__: object) -> torch.Tensor:
        return self.operator(x, gamma)
