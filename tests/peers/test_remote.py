"""Stores on a web server and on a real S3 server, both on the loopback address."""

import base64
import importlib.util
import json
import os
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import zarr
from command import BINARY, contents, copy, info, noise, read, run, write
from numpy.testing import assert_array_equal
from servers import KEY, SECRET, s3_server, web_server

# It has 12 chunks.
VOLUME = noise(66, 66, 66, dtype="float64")
SETTINGS = ["--iterations", "3", "--levels", "3"]


def skip(reason):
    (pytest.fail if os.environ.get("STILLVOX_TEST_STRICT") else pytest.skip)(reason)


@pytest.fixture(scope="module")
def running_s3(tmp_path_factory):
    if not (program := shutil.which("weed")):
        skip("SeaweedFS's `weed` is not installed")
    with s3_server(program, tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(running_s3, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{running_s3.port}")
    np.save("in.npy", VOLUME)
    return running_s3


def is_chunk(request):
    return re.search(r"/c/\d", request.path) is not None


def first_time(fault, applies=lambda request: True):
    """Each request meets the fault once."""
    seen = set()

    def meet(request):
        key = (request.command, request.path, request.headers["Range"])
        is_new = key not in seen
        seen.add(key)
        return fault if is_new and applies(request) else None

    return meet


def sparse_store(name="a.zarr", **options):
    array = zarr.create_array(name, shape=(24, 20, 30), dtype="u2", chunks=(4, 10, 10), fill_value=7, **options)
    array[4:, :, :20] = noise(20, 20, 20)
    return array[...]


@pytest.mark.parametrize("options", [{}, {"zarr_format": 2}, {"shards": (12, 20, 10)}], ids=str)
def test_a_web_servers_store_is_read_and_an_absent_chunk_is_the_fill_value(options):
    values = sparse_store("a b.zarr", **options)
    with web_server(".") as web:
        assert_array_equal(read(f"{web.address}/a%20b.zarr/"), values)
        assert_array_equal(read(f"{web.address}/a%20b.zarr", "--host-memory", "4MiB", "--threads", "1"), values)


def test_a_pyramid_on_a_web_server_has_its_spacing_and_a_group_asks_for_a_name():
    write(VOLUME, "a.ome.zarr", "--spacing", "2,1,1", "--levels", "2")
    zarr.create_group("group.zarr").create_array("scan", data=VOLUME)
    with web_server(".") as web:
        assert info(f"{web.address}/a.ome.zarr") == info("a.ome.zarr")
        assert info(f"{web.address}/a.ome.zarr/1")["spacing"] == [2, 2, 2]
        assert "--dataset" in run("info", f"{web.address}/group.zarr", code=1).stderr
        assert_array_equal(read(f"{web.address}/group.zarr", "--dataset", "scan"), VOLUME)


@pytest.mark.parametrize("fault", [503, 429, "drop", "cut"])
def test_a_server_that_fails_now_and_then_gives_the_right_result_or_an_error(fault):
    values = sparse_store()
    with web_server(".", first_time(fault)) as web:
        ran = run("denoise", f"{web.address}/a.zarr", "out.npy", "--weight", "0", code=None if fault == "cut" else 0)
    if ran.returncode == 0:
        assert_array_equal(np.load("out.npy"), values)
    else:
        assert "the request failed" in ran.stderr and not Path("out.npy").exists()


@pytest.mark.parametrize(("fault", "words"), [(503, "503"), ("drop", "request failed"), (403, "403"), (405, "405")])
def test_a_chunk_that_always_fails_is_an_error_and_never_the_fill_value(fault, words):
    sparse_store()
    with web_server(".", lambda request: fault if request.path.endswith("/c/3/0/0") else None) as web:
        messages = copy(f"{web.address}/a.zarr", "out.npy", code=1)
    assert words in messages and web.address in messages
    assert os.listdir() == ["a.zarr"]


def test_a_server_that_hides_the_pyramids_group_behind_an_error_does_not_lose_the_spacing():
    write(VOLUME, "a.ome.zarr", "--spacing", "2,1,1")
    with web_server(".", lambda request: 408 if request.path == "/a.ome.zarr/zarr.json" else None) as web:
        assert "408" in run("info", f"{web.address}/a.ome.zarr/0", code=1).stderr


@pytest.mark.parametrize(("status", "code"), [(403, 0), (401, 1), (400, 1)])
def test_metadata_that_is_refused_is_never_passed_over_in_silence(status, code):
    sparse_store(zarr_format=2, attributes={"scale_factor": 0.5})
    write(VOLUME, "a.ome.zarr", "--spacing", "2,1,1")
    with web_server(
        ".", lambda request: status if request.path in ["/a.zarr/.zattrs", "/a.ome.zarr/zarr.json"] else None
    ) as web:
        for name in ["a.zarr", "a.ome.zarr/0"]:
            messages = run("info", f"{web.address}/{name}", code=code).stderr
            assert re.search(f"(warning|error): .*{status}", messages)


def test_chunks_are_fetched_many_at_once_for_the_weight_and_for_the_sweep():
    zarr.create_array("a.zarr", data=noise(400, 16, 16), chunks=(1, 16, 16))
    waiting, crowded, lock = set(), [], threading.Condition()

    def wait_for_company(request):
        if is_chunk(request):
            with lock:
                waiting.add(request)
                lock.notify_all()
                crowded.append(lock.wait_for(lambda: len(waiting) >= 16, 0.1))
            threading.Event().wait(0.1)
            with lock:
                waiting.remove(request)

    with web_server(".", wait_for_company) as web:
        run("denoise", f"{web.address}/a.zarr", "remote.npy", "--iterations", "2")
    run("denoise", "a.zarr", "local.npy", "--iterations", "2")
    assert contents("remote.npy") == contents("local.npy")
    assert np.mean(crowded) > 0.5


def test_a_store_that_changes_during_the_run_is_refused():
    sparse_store()

    def rewrite(request):
        if request.path.endswith("/c/0/0/0"):
            zarr.open_array("a.zarr", mode="r+").attrs["changed"] = True

    with web_server(".", rewrite) as web:
        assert "the input changed" in copy(f"{web.address}/a.zarr", "out.npy", code=1)


def test_a_password_and_a_token_reach_the_server_and_nothing_else(monkeypatch):
    values, login = sparse_store(), base64.b64encode(b"me:hunter/2").decode()
    monkeypatch.setenv("RUST_LOG", "trace")

    def check(request):
        return None if request.headers["Authorization"] == f"Basic {login}" and "?token=abc123" in request.path else 401

    with web_server(".", check) as web:
        address = web.address.replace("//", "//me:hunter%2F2@") + "/a.zarr?token=abc123"
        ran = [run("denoise", address, "out.zarr", "--weight", "0", "--json"), run("batch", address, "--into", "all")]
        ran += [run("info", address.replace("//", "/")), run("info", "a.zarr", address, "--json", code=2)]
        ran.append(run("denoise", "a.zarr", "out.npy", "--scratch", address, code=2))
        web.fault = first_time("drop")
        ran.append(run("info", address))
        web.fault = lambda request: 401
        ran += [run("info", address, code=1), run("denoise", "a.zarr", address, code=2)]
        ran += [
            run("info", address.replace("%2F", "/"), code=2),
            run("info", address.replace("a.zarr", "a.tif"), code=2),
        ]
    assert_array_equal(zarr.open_array("out.zarr")[...], values)
    assert info("out.zarr")["provenance"]["input"] == f"{web.address}/a.zarr"
    said = "".join(each.stdout + each.stderr for each in ran) + str(contents("out.zarr")) + str(contents("all"))
    assert not [secret for secret in ["hunter", "abc123", login] if secret in said]


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_three_parts_at_once_on_s3_give_the_bits_of_a_local_run(s3, version):
    source, target = f"s3://data/parts-{version}/in.zarr", f"parts-{version}/out.ome.zarr"
    settings = [*SETTINGS, "--ome-zarr-version", version]
    copy("in.npy", source)
    run("denoise", source, "local.ome.zarr", *settings)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda i: run("denoise", source, f"s3://data/{target}", *settings, "--part", f"{i}/3"), range(3)))
    assert s3.objects(target) == contents("local.ome.zarr")
    assert info(f"s3://data/{target}")["parts"]["missing"] == []

    run("denoise", "in.npy", "plain.npy", "--iterations", "3")
    assert_array_equal(read(f"s3://data/{target}"), np.load("plain.npy"))
    assert not list(Path().glob("*.partial"))


def test_a_store_with_parts_missing_does_not_open_and_takes_no_other_runs_part(s3):
    target = "s3://data/unfinished.zarr"
    run("denoise", "in.npy", target, "--weight", "0", "--part", "1/3")
    assert "run its parts 0,2" in copy(target, "out.npy", code=1)
    assert "belongs to another run" in run("denoise", "in.npy", target, "--weight", "1", "--part", "0/3", code=1).stderr


def test_a_store_on_s3_is_replaced_only_by_force_and_only_if_it_is_ours(s3):
    target = "s3://data/whole/a b.ome.zarr"
    for name in [target, "local.ome.zarr"]:
        run("denoise", "in.npy", name, *SETTINGS)
    assert s3.objects("whole/a b.ome.zarr") == contents("local.ome.zarr")
    assert "is finished" in run("denoise", "in.npy", target, *SETTINGS, "--resume").stderr
    assert "--force" in run("denoise", "in.npy", target, code=1).stderr
    assert "is the input" in copy(target, target, code=2)
    assert s3.objects("whole/a b.ome.zarr") == contents("local.ome.zarr")

    assert s3.put("whole/a b.ome.zarr.txt", b"a neighbour")
    for name in [target, "local.ome.zarr"]:
        copy("in.npy", name, "--ome-zarr-version", "0.4")
    assert s3.objects("whole/a b.ome.zarr") == contents("local.ome.zarr")
    assert s3.objects("whole")["a b.ome.zarr.txt"] == b"a neighbour"

    assert s3.put("whole/a b.ome.zarr/notes.txt", b"mine")
    assert "never replaced" in copy("in.npy", target, code=1)
    assert not list(Path().glob("*.partial"))


@pytest.mark.parametrize("fault", [503, "drop"])
def test_an_upload_through_a_server_that_fails_now_and_then_is_whole(s3, fault, monkeypatch):
    with web_server(s3, first_time(fault)) as web:
        monkeypatch.setenv("AWS_ENDPOINT_URL", web.address)
        run("denoise", "in.npy", f"s3://data/flaky-{fault}.ome.zarr", *SETTINGS)
    run("denoise", "in.npy", "local.ome.zarr", *SETTINGS)
    assert s3.objects(f"flaky-{fault}.ome.zarr") == contents("local.ome.zarr")


def test_an_upload_that_fails_leaves_no_readable_store_and_is_resumed(s3, monkeypatch):
    monkeypatch.setenv("STILLVOX_CHECKPOINT_SECONDS", "0")
    target = "s3://data/broken.ome.zarr"
    with web_server(s3, lambda request: 403 if request.command == "PUT" and "/1/c/" in request.path else None) as web:
        monkeypatch.setenv("AWS_ENDPOINT_URL", web.address)
        assert "403" in run("denoise", "in.npy", target, *SETTINGS, code=1).stderr
        assert "unfinished" in run("info", target, code=1).stderr
        os.mkdir("elsewhere")
        assert "another run" in run("denoise", "in.npy", target, "--scratch", "elsewhere", code=1).stderr

        web.fault, web.seen = lambda request: None, []
        run("denoise", "in.npy", target, *SETTINGS, "--resume")
        assert not [path for method, path in web.seen if method == "PUT" and "/0/c/" in path]
    run("denoise", "in.npy", "local.ome.zarr", *SETTINGS)
    assert s3.objects("broken.ome.zarr") == contents("local.ome.zarr")


def test_the_chunks_of_an_abandoned_upload_are_not_kept_by_another_run(s3, monkeypatch):
    with web_server(s3, lambda request: 403 if request.command == "PUT" and "/1/c/" in request.path else None) as web:
        monkeypatch.setenv("AWS_ENDPOINT_URL", web.address)
        run("denoise", "in.npy", "s3://data/abandoned.ome.zarr", *SETTINGS, code=1)
        web.fault = lambda request: None
        run("denoise", "in.npy", "s3://data/abandoned.ome.zarr", "--weight", "0")
        assert_array_equal(read("s3://data/abandoned.ome.zarr"), VOLUME)


def test_a_claim_that_has_outlived_its_run_gives_no_right_to_delete(s3, monkeypatch):
    target = "s3://data/stale.ome.zarr"
    with web_server(s3, lambda request: 403 if request.command == "PUT" and "/1/c/" in request.path else None) as web:
        monkeypatch.setenv("AWS_ENDPOINT_URL", web.address)
        run("denoise", "in.npy", target, *SETTINGS, code=1)
        web.fault = lambda request: None
        assert s3.put("stale.ome.zarr/.zgroup", b'{"zarr_format": 2}')
        before = s3.objects("stale.ome.zarr")
        assert "never replaced" in copy("in.npy", target, code=1)
    assert s3.objects("stale.ome.zarr") == before


def test_s3s_refusals_name_the_way_out_and_no_secret(s3, monkeypatch):
    copy("in.npy", "s3://data/public.zarr")
    monkeypatch.setenv("RUST_LOG", "trace")
    said = copy("s3://data/public.zarr", "s3://data/copied.zarr")
    assert "bucket" in run("info", "s3://absent/a.zarr", code=1).stderr.lower()
    assert "only Zarr" in copy("in.npy", "s3://data/a.tif", code=2)
    said += run("info", f"s3://{KEY}:{SECRET}@data/public.zarr", code=2).stderr
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", f"{SECRET}-wrong")
    for refusal in [run("info", "s3://data/public.zarr", code=1).stderr, copy("in.npy", "s3://data/no.zarr", code=1)]:
        assert "403" in refusal and "AWS_SECRET_ACCESS_KEY" in refusal
        said += refusal
    assert SECRET not in said and KEY not in said

    # Anyone may read this bucket, but not list it.
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    assert_array_equal(read("s3://data/public.zarr"), VOLUME)


def test_a_batch_goes_into_a_bucket_and_skips_what_is_there(s3):
    for status in ["done", "skipped"]:
        ran = run("batch", "in.npy", "--into", "s3://data/cohort", "--suffix", ".zarr", "--weight", "0", "--json")
        assert [row["status"] for row in json.loads(ran.stdout)["files"]] == [status]
    assert_array_equal(read("s3://data/cohort/in.zarr"), VOLUME)


def test_rust_reads_and_writes_stores_on_servers(s3):
    example = Path(BINARY).parent / "examples" / "convert"
    if not example.exists():
        skip("the examples are not built")
    copy("in.npy", "in.ome.zarr", "--levels", "2")
    with web_server(".") as web:
        subprocess.run([example, f"{web.address}/in.ome.zarr", "s3://data/rust.ome.zarr"], check=True)
    chunks = [
        {key: data for key, data in store.items() if "/c/" in key}
        for store in [s3.objects("rust.ome.zarr"), contents("in.ome.zarr")]
    ]
    assert chunks[0] == chunks[1] and "1/c/0/0/0" in chunks[0]
    assert info("s3://data/rust.ome.zarr")["provenance"] is None
    assert not list(Path().glob("*.partial"))


def test_python_reads_and_writes_stores_on_servers(s3):
    if not importlib.util.find_spec("stillvox"):
        skip("the Python package is not installed")
    import stillvox

    for part in range(2):
        stillvox.denoise_file(
            "in.npy", "s3://data/python.ome.zarr", 0, levels=2, ome_zarr_version=0.4, part=(part, 2), device="cpu"
        )
    assert_array_equal(stillvox.open("s3://data/python.ome.zarr")[3:9, 65], VOLUME[3:9, 65])
    array = stillvox.open(f"http://127.0.0.1:{s3.port}/data/python.ome.zarr?token=abc123", dataset="1")
    assert array.shape == (33, 33, 33) and "abc123" not in repr(array)
