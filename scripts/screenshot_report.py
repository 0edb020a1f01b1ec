"""Photograph the first screen of a report, for the README.

./run groupfa demo --seed 1 --out results
./run python scripts/screenshot_report.py results
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

PICTURE = Path(__file__).parents[1] / "docs" / "report.png"

with sync_playwright() as driver:
    browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
    tab = browser.new_page(viewport={"width": 1000, "height": 1000}, device_scale_factor=1.5)
    tab.goto(Path(sys.argv[1], "report.html").resolve().as_uri())
    height = tab.evaluate("document.querySelector('header').getBoundingClientRect().bottom") + 12
    tab.screenshot(path=PICTURE, clip={"x": 0, "y": 0, "width": 1000, "height": height})
