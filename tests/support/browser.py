"""Headless Chromium, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager
from importlib.util import find_spec

import pytest

REQUIRE_VARIABLE = "TILEWRIGHT_REQUIRE_BROWSER"


def find_chromium():
    return shutil.which("chromium") if find_spec("playwright") else None


@contextmanager
def chromium():
    if not (program := find_chromium()):
        refuse = pytest.fail if os.environ.get(REQUIRE_VARIABLE) else pytest.skip
        refuse("needs chromium on PATH, and the package playwright")
    from playwright.sync_api import sync_playwright

    # Playwright itself turns off background networking, updates and sync.
    flags = ["--disable-gpu", "--disable-quic"]
    with sync_playwright() as driver, driver.chromium.launch(executable_path=program, args=flags) as browser:
        yield browser
