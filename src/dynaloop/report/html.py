"""A page as one self-contained HTML file."""

from base64 import b64encode
from io import BytesIO
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from dynaloop.report.page import SERIES, Plot, page_for
from dynaloop.runs.result import Result
from dynaloop.runs.store import recipe_text

STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(color=SERIES),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9.5,
    "legend.frameon": False,
    "svg.hashsalt": "dynaloop",  # the same result gives the same file
    "text.parse_math": False,  # a user's label with a $ in it stays text
}


def plot_image(plot: Plot, image_format: str = "svg") -> bytes:
    image = BytesIO()
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=plot.size, layout=plot.layout)
        plot.draw(figure)
        for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
            if axis.get_scale() == "log":  # whose usual labels are maths, which is switched off
                axis.set_major_formatter("{x:,.10g}")
                axis.set_minor_formatter("")
        figure.savefig(image, format=image_format, metadata={"Date": None, "Creator": None})
    return image.getvalue()


def report_html(result: Result) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters["svg_base64"] = lambda plot: Markup(b64encode(plot_image(plot)).decode())
    template = environment.get_template("report.html.jinja")
    return template.render(page=page_for(result), recipe=recipe_text(result)).encode()
