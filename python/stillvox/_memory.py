"""How much host memory this process may use."""

from . import _native
from ._runtime import check_unsigned


def available_bytes() -> int:
    """Bytes of RAM that this process can take without being killed or starving its neighbours.

    It heeds containers, SLURM and the address-space limit, and leaves a tenth. `STILLVOX_HOST_MEMORY` overrides it.
    """
    return _native.host_budget(None)


def items_that_fit(wanted: int, item_bytes: int) -> int:
    """How many of `wanted` items of `item_bytes` each fit in `available_bytes()`. It warns if that is not all."""
    check_unsigned(wanted=wanted, item_bytes=item_bytes)
    return _native.items_that_fit(wanted, item_bytes)
