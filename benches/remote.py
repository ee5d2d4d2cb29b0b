"""A store of 2,000 chunks is read from a web server that adds 50 ms to each request.

The target is a tenth of the time of fetching the chunks one by one, which is measured in the same run. The times of
stillvox are those of the whole command, with opening the store and writing the output.
"""

import argparse
import http.client
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import zarr
from common import best_seconds, build, noisy_slabs

# Each has 2,000 chunks.
STORES = {
    "cubes": ((320, 160, 160), (16, 16, 16)),
    "slices": ((2000, 64, 64), (1, 64, 64)),
    "tiles": ((500, 128, 128), (1, 64, 64)),
}
RUNS = {"copy": ["--weight", "0"], "automatic weight, 5 iterations": ["--iterations", "5"]}
MOST_RATIO = 0.1


class SlowHandler(SimpleHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    delay_seconds = 0.0

    def do_GET(self) -> None:
        time.sleep(self.delay_seconds)
        super().do_GET()

    def log_message(self, *_: object) -> None:
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256


def fetch_one_by_one(port: int, keys: list[str]) -> None:
    connection = http.client.HTTPConnection("127.0.0.1", port)
    for key in keys:
        connection.request("GET", key)
        connection.getresponse().read()


def denoise(binary: str, source: str, output: Path, options: list[str]) -> None:
    command = [binary, "denoise", source, str(output), "--force", "--device", "cpu", *options]
    subprocess.run(command, check=True, capture_output=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=float, default=0.05, help="seconds added to each request")
    SlowHandler.delay_seconds, binary, ratios = parser.parse_args().delay, build(), []
    with (
        tempfile.TemporaryDirectory() as name,
        Server(("127.0.0.1", 0), partial(SlowHandler, directory=name)) as server,
    ):
        folder, port = Path(name), server.server_port
        threading.Thread(target=server.serve_forever, daemon=True).start()
        for store, (shape, chunks) in STORES.items():
            zarr.create_array(str(folder / f"{store}.zarr"), data=noisy_slabs(shape), chunks=chunks)
        keys = [f"/{file.relative_to(folder).as_posix()}" for file in folder.glob("cubes.zarr/c/*/*/*")]
        serial = best_seconds(partial(fetch_one_by_one, port, keys), 1)
        print(f"{len(keys)} chunks one by one: {serial:.1f} s")
        for store in STORES:
            for run, options in RUNS.items():
                remote, local = folder / "remote.npy", folder / "local.npy"
                seconds = best_seconds(
                    partial(denoise, binary, f"http://127.0.0.1:{port}/{store}.zarr", remote, options)
                )
                denoise(binary, str(folder / f"{store}.zarr"), local, options)
                if not np.array_equal(np.load(remote), np.load(local)):
                    sys.exit(f"{store}, {run}: the result differs from that of the same store on the disk")
                ratios.append(seconds / serial)
                print(f"{store}, {run}: {seconds:.2f} s, {ratios[-1]:.3f} of that")
        server.shutdown()
    return int(max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
