"""On the emulated driver, which only a new process can load."""

import json
from pathlib import Path

from conftest import run_python


def test_a_tensor_is_ordered_on_its_consumers_stream_at_both_ends(emulated: dict[str, str]) -> None:
    # It plays a framework: it takes the capsule, queues a copy, and lets go before that has run.
    output = run_python(
        """
        import ctypes as c, numpy as np, stillvox
        cuda, api = c.CDLL("libcuda.so"), c.pythonapi
        api.PyCapsule_GetPointer.restype = c.c_void_p

        class Legacy(c.Structure):
            _fields_ = [("data", c.c_void_p), ("device", c.c_int * 2), ("rest", c.c_char * 40),
                        ("deleter", c.CFUNCTYPE(None, c.c_void_p))]

        assert next(stillvox.stage([{"x": [1]}]))["x"].device == "cuda:0"
        # With room for one batch, each takes the buffer of the one before.
        pages = ({"x": np.full((1, 4096), n, "u1")} for n in range(100))
        batches = stillvox.stage(pages, device="cuda:1", budget=4096)
        context, own, seen = c.c_void_p(), c.c_void_p(), c.c_void_p()
        assert not cuda.cuDevicePrimaryCtxRetain(c.byref(context), 1) and not cuda.cuCtxPushCurrent_v2(context)
        assert not cuda.cuStreamCreate(c.byref(own), 1) and not cuda.cuMemHostAlloc(c.byref(seen), c.c_size_t(4096), 0)
        for stream in [own.value, None, own.value, 1, 2]:
            array = next(batches)["x"]
            capsule = c.py_object(array.__dlpack__(stream=stream))
            tensor = Legacy.from_address(api.PyCapsule_GetPointer(capsule, b"dltensor"))
            api.PyCapsule_SetName(capsule, b"used_dltensor")
            assert tuple(tensor.device) == array.__dlpack_device__() == (2, 1)
            del array, capsule
            # The emulator has no per-thread stream, which is 2. The legacy one is ordered with it.
            stream = c.c_void_p(1 if stream in (None, 2) else stream)
            assert not cuda.cuMemcpyDtoHAsync_v2(seen, c.c_void_p(tensor.data), c.c_size_t(4096), stream)
            tensor.deleter(c.addressof(tensor))
            later = np.from_dlpack(next(batches)["x"], device="cpu")
            assert not cuda.cuStreamSynchronize(stream)
            print(*set(c.string_at(seen, 4096)), *np.unique(later))
        """,
        **emulated,
    )
    assert output.split() == list("0123456789")


def test_gpuids_choose_the_cards_and_dask_workers_share_them_out(emulated: dict[str, str]) -> None:
    output = run_python(
        """
        import logging, sys, numpy as np, stillvox
        from stillvox.tigre import GpuIds, tvdenoise
        volume, ids = np.random.default_rng(0).random((4, 5, 6), "f4"), GpuIds("Emulated sm_90")
        assert ids.devices == [0, 1] and len(GpuIds("another")) == 0
        expected = stillvox.denoise(volume, 1 / 15, iterations=30, method="tigre", device="cpu")
        logging.basicConfig(stream=sys.stdout, level="INFO", format="%(message)s")
        ids.devices = [1]
        assert np.allclose(tvdenoise(volume, 30, gpuids=ids), expected, atol=1e-5)
        # Beside TIGRE, the card does not stay open.
        is_open = lambda: any(name == "cuda:1" for name, *_ in stillvox._devices._open)
        assert is_open()
        sys.modules["tigre"] = sys
        for _ in range(2):
            assert np.allclose(tvdenoise(volume, 30, gpuids=ids), expected, atol=1e-5) and not is_open()
        for rank, workers in [(0, 1), (0, 2), (1, 2), (0, 3), (1, 3), (2, 3)]:
            print(*stillvox.dask._cards_of("auto", rank, workers))
        """,
        **emulated,
    )
    assert "using cuda:1" in output and "using cuda:0" not in output
    assert output.splitlines()[-6:] == ["cuda:0,cuda:1 1", "cuda:0 1", "cuda:1 1", "cuda:0 2", "cuda:1 1", "cuda:0 2"]


def test_choosing_among_cards_makes_no_context_on_them(emulated: dict[str, str], tmp_path: Path) -> None:
    output = run_python(
        """
        import stillvox.dask, stillvox.tigre
        print(stillvox.tigre.GpuIds().devices, stillvox.dask._cards())
        """,
        CUDA_EMULATOR_REPORT=str(tmp_path / "report.json"),
        **emulated,
    )
    assert output.strip() == "[0, 1] ['cuda:0', 'cuda:1']"
    assert [card["retains"] for card in json.loads((tmp_path / "report.json").read_text())["cards"]] == [0, 0]
