"""Headless Chromium on pages served from loopback."""

import contextlib
import functools
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

# The elements that stick out of the window, or hide part of their content behind a scroll bar. Code blocks may scroll.
OVERFLOWING = """() => [...document.querySelectorAll('article, article *, main > *, main table *, svg text')]
    .filter(each => !each.closest('pre, .highlight, .md-sidebar') && each.checkVisibility())
    .filter(each => each.getBoundingClientRect().right > innerWidth + 1 || each.getBoundingClientRect().left < -1
        || (getComputedStyle(each).overflowX == 'auto' && each.scrollWidth > each.clientWidth + 1))
    .map(each => each.outerHTML.slice(0, 100))"""


@contextlib.contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "install Chromium or Chrome"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@contextlib.contextmanager
def visiting(browser, folder, width=1400):
    """A page, and the requests that `folder`'s server got. An alert, an error or another host fails the test."""
    served, unwanted = [], []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            served.append(f"{self.command} {self.path}")

    server = ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    base = f"http://127.0.0.1:{server.server_port}/"
    context = browser.new_context(
        base_url=base, viewport={"width": width, "height": 900}, permissions=["clipboard-read", "clipboard-write"]
    )
    context.set_default_timeout(120_000)
    context.route(
        lambda url: not url.startswith(base), lambda route: (unwanted.append(route.request.url), route.abort())
    )
    page = context.new_page()
    page.on("dialog", lambda dialog: (unwanted.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", unwanted.append)
    try:
        yield page, served
    finally:
        context.close()
        server.shutdown()
        server.server_close()
    assert not unwanted, unwanted
