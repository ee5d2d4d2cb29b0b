"""A library's arrays on the emulated CUDA driver, which only a new process can load."""

import textwrap
from collections.abc import Callable
from pathlib import Path

import pytest
from conftest import run_python

PRELUDE = f"""
import sys, numpy as np, pytest, stillvox
sys.path.append({str(Path(__file__).parent)!r})
from conftest import noisy
from played_framework import BareArray, CuPyArray, StandardArray, take_counts

def assert_close(ours, theirs):
    assert ours.dtype == theirs.dtype and np.abs(ours - theirs).max() <= 1e-5 * np.abs(theirs).max()
"""
Play = Callable[[str], object]


@pytest.fixture
def play(emulated: dict[str, str]) -> Play:
    return lambda code: run_python(PRELUDE + textwrap.dedent(code), **emulated)


@pytest.mark.parametrize(
    ("kind", "out", "options", "waits"),
    [
        ("CuPyArray", "None", "", 0),
        ("CuPyArray", "x", "kernel='blocked', min=0", 0),
        ("CuPyArray", "None", "model='tgv'", 0),
        # Such a library may reuse memory at any time, so each call waits for the one before it.
        ("StandardArray", "None", "", 99),
        ("BareArray", "x", "", 99),
    ],
)
def test_a_hundred_calls_on_a_late_stream_give_the_cpus_results_and_send_nothing(
    play: Play, kind: str, out: str, options: str, waits: int
) -> None:
    play(f"""
        rng = np.random.default_rng(0)
        inputs = [noisy(9, 10, 21) + rng.normal(0, 0.02, (9, 10, 21)).astype("f4") for _ in range(100)]
        weights, bank = rng.uniform(0.02, 0.3, 100), [{kind}.of(values) for values in inputs]
        prox, results = stillvox.Prox(iterations=10, {options}), []
        # The library's own allocations are not to be counted, so it has freed enough beforehand.
        [bank[0].copy() for _ in range(204)]
        for call, (array, weight) in enumerate(zip(bank, weights)):
            x = array.copy()
            results.append(prox(x, weight, out={out}).copy())
            if call == 0:
                take_counts()
        assert vars(take_counts()) == dict(bus_bytes=0, allocations=0, waits={waits})

        report = prox.report
        assert take_counts().bus_bytes <= 20 and report.devices == ["cuda:0"]
        on_cpu = stillvox.Prox(iterations=10, device="cpu", {options})
        for values, weight, result in zip(inputs, weights, results):
            assert type(result) is {kind}
            assert_close(result.get(), on_cpu(values, weight))
        assert report.rms_change == pytest.approx(on_cpu.report.rms_change, rel=1e-4)
        assert report.rms_error_bound == pytest.approx(on_cpu.report.rms_error_bound, rel=0.01)
    """)


def test_every_layout_stays_on_the_card(play: Play) -> None:
    play("""
        real = noisy(6, 10, 24)
        cases = [
            (real, {}, lambda a: a.T, lambda a: a.T),
            (real, {}, lambda a: a[::-1, 1:, ::2], lambda a: a[::-1, 1:, ::2]),
            (real, {}, lambda a: a[1:], lambda a: a[:-1]),
            (real, {}, lambda a: a[:, :, :12], lambda a: a[:, :, 12:]),
            (real, {"channel_axis": 0}, lambda a: a, lambda a: a),
            (real, {"channel_axis": -1, "couple_channels": True}, lambda a: a[..., :3], lambda a: a[..., :3]),
            (real.view("c8"), {}, lambda a: a, lambda a: a),
            (real.view("c8"), {"channel_axis": 1}, lambda a: a[:, ::2], lambda a: a[:, 1::2]),
        ]
        for values, options, source, sink in cases:
            prox, on_cpu = stillvox.Prox(**options), stillvox.Prox(device="cpu", **options)
            array, values = CuPyArray.of(values), values.copy()
            for call, weight in enumerate([0.1, 0.05, 0.2]):
                weight = [weight * k for k in range(1, 7)] if options == {"channel_axis": 0} else weight
                take_counts()
                assert prox(array.view(source), weight, out=array.view(sink)).shape == sink(values).shape
                counts = take_counts()
                assert counts.bus_bytes == counts.waits == 0 and (call == 0 or counts.allocations == 0), options
                on_cpu(source(values), weight, out=sink(values))
            assert_close(array.get(), values)
            assert prox.report.rms_change == pytest.approx(on_cpu.report.rms_change, rel=1e-4)
            assert prox.value(array.view(source)) == pytest.approx(on_cpu.value(source(values)), rel=1e-4)
            assert take_counts().bus_bytes < values.nbytes + 200
    """)


def test_a_small_budget_spills_the_warm_start_and_changes_no_bit(play: Play) -> None:
    play("""
        values, found = noisy(40, 32, 32), []
        for budget in [None, 1_800_000, 600_000, 240_000]:
            prox, x = stillvox.Prox(iterations=6, device_memory=budget), CuPyArray.of(values)
            take_counts()
            for weight in [0.1, 0.3, 0.07]:
                prox(x, weight, out=x)
            stays = take_counts().bus_bytes == 0
            assert prox.report.peak_device_bytes <= (budget or 1e9) and stays == (budget in (None, 1_800_000)), budget
            found.append(x.get().tobytes())
        assert len(set(found)) == 1 and prox.report.plan.tiles > 1
    """)


def test_a_nan_shows_in_the_result_and_the_report_and_spoils_no_later_call(play: Play) -> None:
    play("""
        for model in ["tv", "tgv"]:
            for bad in [np.nan, np.inf]:
                prox, values = stillvox.Prox(model=model, iterations=300, min=0), noisy(12, 16)
                spoilt = values.copy()
                spoilt[5, 5] = bad
                assert np.isnan(prox(CuPyArray.of(spoilt), 0.05).get()[5, 5])
                with pytest.raises(ValueError, match="NaN or an infinity"):
                    prox.report
                expected = stillvox.denoise(values, 0.05, model=model, iterations=3000, min=0, device="cpu")
                assert np.abs(prox(CuPyArray.of(values), 0.05).get() - expected).max() < 0.01
                assert prox.report.rms_error_bound < 0.05
    """)


def test_denoise_returns_the_same_kind_for_any_type(play: Play) -> None:
    play("""
        for dtype, options, select in [
            ("f4", {}, lambda a: a),
            ("f8", {"region": np.s_[1:4, :, 2:9]}, lambda a: a.T),
            ("u2", {"dtype": "f4"}, lambda a: a[:, ::2]),
            ("u1", {"tolerance": 0.5}, lambda a: a),
        ]:
            values = (noisy(7, 31, 33) * 100 + 60).astype(dtype)
            denoiser, on_cpu = stillvox.Denoiser(**options), stillvox.Denoiser(device="cpu", **options)
            array = CuPyArray.of(values).view(select)
            result, expected = denoiser.run(array), on_cpu.run(select(values))
            assert type(result) is CuPyArray and result.dtype == expected.dtype
            assert denoiser.report.devices == ["cuda:0"]
            assert np.abs(result.get().astype(float) - expected).max() <= (1 if dtype == "u1" else 2e-3)
            assert denoiser.choose_weight(array) == on_cpu.report.weight > 0
        array = CuPyArray.of(values := noisy(7, 9))
        assert stillvox.denoise(array, 0.1, out=array) is array
        assert_close(array.get(), stillvox.denoise(values, 0.1, device="cpu"))
        take_counts()
        stillvox.denoise(array, 0.1, out=array, tolerance=0.01)
        assert take_counts().bus_bytes < values.nbytes

        class Readable(BareArray):
            __array__ = lambda self, *_, **__: self.get()
        assert type(stillvox.denoise(Readable.of(values), 0.1, device="cpu")) is np.ndarray
    """)


def test_mistakes_are_named_with_the_way_out(play: Play) -> None:
    play("""
        x, elsewhere = CuPyArray.of(noisy(4, 6)), CuPyArray.of(noisy(4, 6))
        elsewhere.card, empty = 1, x.view(lambda a: a[:0])
        expanded = CuPyArray.of(noisy(6)).view(lambda a: np.broadcast_to(a, (4, 6)))
        for error, message, mistake in [
            (ValueError, "on cuda:0, and device is 'cuda:1'; move", lambda: stillvox.Prox(device="cuda:1")(x, 1)),
            (ValueError, "on cuda:0, and device is 'cpu'; move", lambda: stillvox.denoise(x, 1, device="cpu")),
            (ValueError, "on the same card, cuda:0", lambda: stillvox.Prox()(x, 1, out=elsewhere)),
            (ValueError, "on the same card", lambda: stillvox.Prox()(x, 1, out=noisy(4, 6))),
            (ValueError, "move it", lambda: stillvox.Prox()(noisy(4, 6), 1, out=x)),
            (ValueError, "must be like the input", lambda: stillvox.Prox()(x, 1, out=x.view(lambda a: a.T))),
            (ValueError, "share memory", lambda: stillvox.Prox()(x, 1, out=expanded)),
            (ValueError, "zero or positive", lambda: stillvox.Prox()(x, -1)),
            (ValueError, "no samples", lambda: stillvox.Prox()(empty, 1, out=empty)),
            (TypeError, "not float64; convert", lambda: stillvox.Prox()(CuPyArray.of(np.ones(5)), 1)),
            (TypeError, "not bool; convert", lambda: stillvox.denoise(CuPyArray.of(np.ones(4, bool)), 1)),
            (TypeError, "give out=", lambda: stillvox.Prox()(BareArray.of(noisy(4)), 1)),
        ]:
            with pytest.raises(error, match=message):
                mistake()
    """)
