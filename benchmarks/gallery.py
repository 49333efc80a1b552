"""Run the presets of docs/chapter-8.md, print their tables, and redraw that page's figures."""

import sys
from pathlib import Path

from dynaloop.cli.terminal import print_page
from dynaloop.report.html import plot_image
from dynaloop.report.page import page_for
from dynaloop.runs.recipe import load_recipe
from dynaloop.runs.run import run_recipe

IMAGES = Path(__file__).parents[1] / "docs" / "images"
PRESETS = {
    "dyna-maze": {"seeds": 1000},
    "blocking-maze": {"seeds": 1000},
    "shortcut-maze": {"seeds": 1000},
    "prioritized-sweeping": {},
    "expected-vs-sample": {},
    "racetrack": {},
    "planners": {},
    "trajectory-sampling": {},
}

for name in sys.argv[1:] or PRESETS:
    page = page_for(run_recipe(load_recipe(name, PRESETS[name])))
    print_page(page)
    plot = next(section.plot for section in page.sections if section.plot)
    (IMAGES / f"{name}.png").write_bytes(plot_image(plot, "png"))
