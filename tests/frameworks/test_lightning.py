import json

import numpy as np
import pytest
from conftest import run_script
from stillvox.torch import Patches


@pytest.mark.parametrize("ranks", [1, 2])
def test_fit_gives_the_losses_of_pytorchs_loader_also_after_a_resume(ranks, tmp_path):
    run_script("tests/frameworks/fit.py", ranks, tmp_path, cwd=tmp_path, GLOO_SOCKET_IFNAME="lo")
    found = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(ranks)]
    steps = 6 // ranks
    assert all(own["ours"] == own["theirs"] and len(own["ours"]) == 4 * steps for own in found)
    orders = [
        [index for own in found for indices, _ in own["ours"][epoch * steps : (epoch + 1) * steps] for index in indices]
        for epoch in range(4)
    ]
    assert all(sorted(order) == list(range(24)) for order in orders) and len(set(map(tuple, orders))) == 4
    assert all(own["warns"] == (ranks > 1) for own in found)

    patches = Patches(np.arange(9999.0), 3, 4)
    for epoch in range(4):
        patches.set_epoch(epoch)
        assert {start for own in found for start in own["patches"][epoch]} == {float(box[0]) for box in patches}
