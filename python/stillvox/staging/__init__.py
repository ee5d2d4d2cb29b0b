"""Moves dense, ragged and sparse batches to a device through a bounded pool."""

from ._batch import Array, Batch, Batches, Statistics
from ._fields import Field
from ._sources import Loader, stage

__all__ = ["Array", "Batch", "Batches", "Field", "Loader", "Statistics", "stage"]
