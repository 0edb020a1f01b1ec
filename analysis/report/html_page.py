"""The report as one offline HTML page."""

import base64
from importlib.resources import files

import jinja2

from groupfa.analysis.text.exhibits import Document, Table


def render_html(document: Document) -> str:
    """The page, with its figures inside it."""
    template = files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    environment.filters["base64"] = lambda image: base64.b64encode(image).decode()
    environment.tests["table"] = lambda exhibit: isinstance(exhibit, Table)
    return environment.from_string(template).render(document=document)
