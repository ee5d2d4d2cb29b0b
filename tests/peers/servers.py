"""Servers on the loopback address: SeaweedFS for S3, and a web server that can be made to fail."""

import http.client
import json
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

KEY, SECRET = "test-key", "test-secret-9f2c"


def request(port, method, path, body=None, headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request(method, path, body, headers or {})
        answer = connection.getresponse()
        return answer.status, dict(answer.getheaders()), answer.read()
    finally:
        connection.close()


class S3:
    """It has the bucket `data`. Tests reach its objects through SeaweedFS's own interface, and not through S3's."""

    def __init__(self, port, filer_port):
        self.port, self.filer_port = port, filer_port

    def objects(self, key):
        """Those under a key, but for the records of parts."""
        path = f"/buckets/data/{quote(key)}"
        status, _, body = request(self.filer_port, "GET", f"{path}/?limit=10000", None, {"Accept": "application/json"})
        found = {}
        for entry in (status == 200 and json.loads(body)["Entries"]) or []:
            name = entry["FullPath"].rsplit("/", 1)[1]
            if entry["Mode"] >> 31 == 0:
                found[name] = request(self.filer_port, "GET", f"{path}/{quote(name)}")[2]
            elif name != "stillvox-parts":
                found |= {f"{name}/{inner}": data for inner, data in self.objects(f"{key}/{name}").items()}
        return found

    def put(self, key, data):
        return request(self.filer_port, "PUT", f"/buckets/data/{quote(key)}", data)[0] == 201


@contextmanager
def s3_server(program, folder):
    names = [f"{part}.port{kind}" for part in ["master", "volume", "filer", "s3"] for kind in ["", ".grpc"]]
    with ExitStack() as held:
        ports = {name: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for name in names}
    owner = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [owner, {"name": "anonymous", "actions": ["Read"]}]}))
    flags = {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.config": folder / "s3.json", **ports}
    flags |= {"s3.port.iceberg": 0, "master.telemetry": "false", "master.volumeSizeLimitMB": 256, "volume.max": 20}
    flags |= {"volume.minFreeSpace": "100MiB", "s3": "true"}
    with open(folder / "log", "w") as log:
        words = [program, "server", *(f"-{name}={value}" for name, value in flags.items())]
        process = subprocess.Popen(words, stdout=log, stderr=log, cwd=folder)
    try:
        server, deadline = S3(ports["s3.port"], ports["filer.port"]), time.monotonic() + 120
        while True:
            with suppress(OSError):
                if server.put("ready", b"x" * 5000) and request(server.port, "GET", "/data/ready")[0] == 200:
                    break
            assert process.poll() is None and time.monotonic() < deadline, (folder / "log").read_text()
            time.sleep(0.2)
        yield server
    finally:
        process.kill()
        process.wait()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def from_folder(self):
        file = Path(self.server.source) / unquote(urlsplit(self.path).path).lstrip("/")
        if not file.is_file():
            return self.server.absent, {}, b""
        data = file.read_bytes()
        if "Range" not in self.headers:
            return 200, {}, data
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        return 206, {"Content-Range": f"bytes {first}-{last}/{len(data)}"}, data[first : last + 1]

    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append((self.command, self.path))
        fault = self.server.fault(self)
        if fault == "drop":
            self.close_connection = True
            return
        if isinstance(fault, int):
            status, headers, body = fault, {}, b""
        elif isinstance(self.server.source, S3):
            status, headers, body = request(self.server.source.port, self.command, self.path, sent, dict(self.headers))
        else:
            status, headers, body = self.from_folder()
        self.send_response_only(status)
        headers.pop("Transfer-Encoding", None)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.close_connection = fault == "cut"
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if fault == "cut" else body)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


class Web(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """A client that has met an error hangs up on its other requests."""


@contextmanager
def web_server(source, fault=lambda request: None, absent=404):
    """Serves a folder, or passes requests on to an `S3`. For each, `fault` may give a status, "drop" or "cut"."""
    with Web(("127.0.0.1", 0), Handler) as server:
        server.source, server.fault, server.absent, server.seen = source, fault, absent, []
        server.address = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
