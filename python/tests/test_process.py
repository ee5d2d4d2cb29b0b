"""Threads, signals, forks and exits. What could hang runs in a process of its own."""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import stillvox
from conftest import noisy, run_python

forks = pytest.mark.skipif(sys.platform != "linux", reason="Windows has no fork, and macOS no safe one")


def test_threads_share_a_denoiser_and_progress_rises_to_one() -> None:
    denoiser, volume, seen = stillvox.Denoiser(0.1), noisy(20, 30, 40), []
    expected = denoiser.run(volume, progress=seen.append)
    assert seen == sorted(seen) and len(seen) > 1 and seen[-1] == 1
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(result, expected) for result in pool.map(denoiser.run, [volume] * 8))


def test_other_threads_run_meanwhile_and_ctrl_c_stops_a_run_or_a_wait() -> None:
    # Each call would take hours, and only another Python thread ends it.
    output = run_python("""
        import signal, sys, threading, numpy as np, stillvox
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.setswitchinterval(1000)
        stalled = stillvox.stage(iter(threading.Event().wait, None), schema={"x": stillvox.Field.dense("u1")})
        denoiser = stillvox.Denoiser(1, iterations=1_000_000, threads=1)
        for call in (lambda: denoiser.run(np.zeros((200, 200, 200), "u1")), lambda: next(stalled)):
            try:
                threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
                call()
            except KeyboardInterrupt:
                print("stopped")
    """)
    assert output.split() == ["stopped"] * 2


@forks
def test_a_forked_child_works_and_ends_while_its_parent_is_busy() -> None:
    output = run_python(
        """
        import gc, os, sys, threading, numpy as np, pytest, stillvox
        volume = np.random.default_rng(0).random((8, 9, 10))
        denoiser = stillvox.Denoiser(0.1)
        expected = denoiser.run(volume)
        loader = stillvox.Loader([{"x": i} for i in range(50)], {"x": stillvox.Field.dense("i4")})
        batches = iter(loader)
        first = np.from_dlpack(next(batches)["x"])
        busy, done = threading.Event(), threading.Event()
        stall = lambda _: (busy.set(), done.wait())
        thread = threading.Thread(target=denoiser.run, args=[volume], kwargs={"progress": stall})
        thread.start()
        busy.wait()
        if not (child := os.fork()):
            assert np.allclose(denoiser.run(volume), expected, atol=1e-5)
            assert np.allclose(stillvox.denoise(volume, 0.1), expected, atol=1e-5)
            assert [device.id for device in stillvox.devices()] == ["cpu"]
            pytest.raises(stillvox.DeviceError, stillvox.denoise, volume, 0.1, device="vulkan").match("spawn")
            pytest.raises(RuntimeError, next, batches).match("forked")
            assert first == [0] and len(list(loader)) == 50
            del batches, first, loader, denoiser
            gc.collect()
            sys.exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), len(list(batches)))
        done.set()
        """,
        STILLVOX_DEVICE="auto",
    )
    assert output.split() == ["7", "49"]


def test_python_exits_with_loaders_and_stagers_still_going() -> None:
    output = run_python("""
        import itertools, time, numpy as np, stillvox
        class Slow:
            __len__ = lambda self: 10_000
            __getitem__ = lambda self, index: time.sleep(0.002) or {"x": index}
        loading = iter(stillvox.Loader(Slow(), {"x": stillvox.Field.dense("i4")}, 4, prefetch=100))
        staging = stillvox.stage({"x": [step]} for step in itertools.count())
        kept = np.from_dlpack(next(loading)["x"]), np.from_dlpack(next(staging)["x"])
        print(*kept)
    """)
    assert output == "[0 1 2 3] [0]\n"


@forks
def test_a_forked_child_decodes_files_after_its_parent_has(tmp_path: Path) -> None:
    output = run_python(
        f"""
        import os, numpy as np, stillvox
        os.chdir({str(tmp_path)!r})
        np.save("in.npy", np.random.default_rng(0).random((40, 64, 64)))
        stillvox.denoise_file("in.npy", "parent.nii.gz", weight=0)
        if not (child := os.fork()):
            stillvox.denoise_file("parent.nii.gz", "child.nii.gz", weight=0)
            os._exit(7)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        """
    )
    assert output.split() == ["7"]
