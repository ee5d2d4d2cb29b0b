"""examples/web in headless Chromium, against the command line (STILLVOX_BIN). Build its `pkg/` first."""

import contextlib
import functools
import http.server
import json
import shutil
import threading
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright
from user import enter, settled

SITE = Path(__file__).parents[2] / "examples" / "web"
LAPTOP = {"width": 1280, "height": 800}


@pytest.fixture(scope="session")
def site():
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=SITE)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server, sync_playwright() as playwright:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        chromium = shutil.which("chromium") or shutil.which("google-chrome")
        assert chromium, "install Chromium"
        browser = playwright.chromium.launch(executable_path=chromium, args=["--enable-unsafe-webgpu"])
        yield browser, f"http://127.0.0.1:{server.server_port}/"
        browser.close()
        server.shutdown()


@contextlib.contextmanager
def new_tab(site, script=""):
    """An empty tab, which runs `script` before each page that it opens."""
    browser, address = site
    with contextlib.closing(browser.new_page(viewport=LAPTOP, base_url=address)) as tab:
        tab.set_default_timeout(240_000)
        tab.add_init_script(script)
        yield tab


@contextlib.contextmanager
def without_uncaught_errors(tab):
    errors = []

    def note(error):
        errors.append(error)

    tab.on("pageerror", note)
    yield tab
    tab.remove_listener("pageerror", note)
    assert not errors


def open_page(tab, **fields):
    """Opens the page with these values already in its fields, and waits for the first run."""
    fill = f"for (const [id, value] of Object.entries({json.dumps(fields)})) window[id].value = value"
    tab.add_init_script(f"addEventListener('DOMContentLoaded', () => {{ {fill} }})")
    tab.goto("/")
    settled(tab)
    return tab


@pytest.fixture
def tab(site):
    with new_tab(site) as tab, without_uncaught_errors(tab):
        yield tab


@pytest.fixture
def visit(tab):
    def go(script="", **fields):
        tab.add_init_script(script)
        return open_page(tab, **fields)

    return go


@pytest.fixture(scope="session", params=["", "delete Navigator.prototype.gpu"], ids=["webgpu", "cpu"])
def backend(request):
    """The script that leaves the page this backend."""
    return request.param


@pytest.fixture(scope="session")
def shared_page(site, backend):
    with new_tab(site, backend) as tab:
        open_page(tab, iterations=4)
        assert ("one CPU core" if backend else "Running on WebGPU") in tab.inner_text("#device")
        yield tab


@pytest.fixture
def page(shared_page):
    """The page on each backend. Tests share it, and it has few iterations, since a software adapter is slow."""
    shared_page.set_viewport_size(LAPTOP)
    for field, value in {"weight": 1, "iterations": 4, "memory": 512}.items():
        enter(shared_page, field, value)
    settled(shared_page)
    shared_page.evaluate("scrollTo(0, 0)")
    with without_uncaught_errors(shared_page):
        yield shared_page
