"""The system's Chromium, kept off the network."""

import contextlib
import os
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

PATIENCE = 60_000  # Milliseconds. A busy machine may be slow, and no test waits this out.
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")


@contextlib.contextmanager
def launched():
    """Gives a browser that reaches only the disk and the tests' own servers on loopback."""
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)
