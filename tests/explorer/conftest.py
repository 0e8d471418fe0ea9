import contextlib
import io
import os
import shlex
import shutil

import pytest
from matplotlib.image import imread
from playwright.sync_api import sync_playwright

from jaxpend.cli import main
from tests.explorer.browsing import PATIENCE

QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
# With reduced motion the film waits for Play, and costs nothing.
BROWSERS = {
    "chromium": (
        ("chromium", "chromium-browser"),
        {"args": QUIET},
        {"reduced_motion": "reduce", "permissions": ["clipboard-read", "clipboard-write"]},
    ),
    "firefox": (
        ("firefox-esr", "firefox"),
        {"channel": "moz-firefox", "firefox_user_prefs": {"ui.prefersReducedMotion": 1}},
        {},
    ),
}


@pytest.fixture(scope="module")
def _downloads(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module", params=BROWSERS)
def _open_tab(request, _downloads):
    programs, launching, options = BROWSERS[request.param]
    if not (path := next(filter(None, map(shutil.which, programs)), None)):
        assert not os.environ.get("CI"), f"CI must run the page's tests in {request.param}."
        pytest.skip(f"{request.param} is not on PATH")
    with sync_playwright() as playwright:
        kind = getattr(playwright, request.param)
        browser = kind.launch(executable_path=path, downloads_path=_downloads, **launching)
        tab = browser.new_page(**options)
        tab.set_default_timeout(PATIENCE)
        yield tab
        browser.close()


@pytest.fixture
def tab(_open_tab):
    """A browser's tab, on which no script may fail and nothing may leave this computer."""
    faults, asked = [], []
    watchers = {"pageerror": lambda x: faults.append(x), "request": lambda x: asked.append(x.url)}
    for event, watcher in watchers.items():
        _open_tab.on(event, watcher)
    _open_tab.set_viewport_size({"width": 1100, "height": 640})
    yield _open_tab
    for event, watcher in watchers.items():
        _open_tab.remove_listener(event, watcher)
    _open_tab.goto("about:blank")
    assert not faults
    assert all(url.startswith(("http://127.0.0.1:", "data:", "blob:")) for url in asked)


@pytest.fixture
def downloaded(tab, _downloads):
    """Wait for a new picture, and read it. Playwright has no event for a blob in Firefox."""
    earlier = set(_downloads.iterdir())

    def wait():
        for _ in range(PATIENCE // 50):
            for file in set(_downloads.iterdir()) - earlier:
                with contextlib.suppress(FileNotFoundError):  # it is renamed once it is whole
                    if b"IEND" in (content := file.read_bytes())[-8:]:
                        return imread(io.BytesIO(content))
            tab.wait_for_timeout(50)
        pytest.fail("No picture was saved.")

    return wait


@pytest.fixture
def run_command(tmp_path, monkeypatch):
    """Run a copied command as a shell would split it, at another size and with more flags."""
    monkeypatch.chdir(tmp_path)

    def run(command, size, *more):
        program, *words = shlex.split(command)
        assert program == "jaxpend"
        words[words.index("--size") + 1] = size
        with pytest.raises(SystemExit) as stop:
            main([*words, *more])
        assert not stop.value.code

    return run
