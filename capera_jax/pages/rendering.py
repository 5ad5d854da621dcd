"""Fills templates. Every value in HTML and KML is escaped, so that users' text stays text."""

import base64
import functools
import html
import io
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import jinja2
from PIL import Image

from capera_jax.errors import printable
from capera_jax.storage.public_names import file_name, public_id
from capera_jax.text import formats


def clock(seconds: float) -> str:
    """Formats a time as 0:05, 12:30.5 or 1:02:03."""
    text = formats.timestamp(round(seconds, 1))[:-2].removesuffix(".0")
    return text.removeprefix("00:").removeprefix("0")


def date_and_time(moment: datetime) -> str:
    """Formats a date as "10 Jun 2023, 14:20 (UTC+02:00)", with the zone only where it is known."""
    zone = f"({moment:%Z})" if moment.utcoffset() else f"{moment:%Z}"
    return f"{moment.day} {moment:%b %Y, %H:%M} {zone}".rstrip()


def score(value: float | None) -> str:
    """Formats a score with two decimals, or as a dash if there is none."""
    return "\N{EN DASH}" if value is None else f"{value:.2f}"


def counted(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 video" or "1,200 videos"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def plain(text: str) -> str:
    """Escapes text, so that Markdown shows it as it is."""
    line = html.escape(" ".join(text.split()), quote=False)
    return re.sub(r"([\\`*\[\]|~]|\b_|_\b)", r"\\\1", line)  # A _ within a word is not markup.


def encoded(image: Image.Image, format: str, **options: Any) -> bytes:
    """Returns the bytes of an image file. The options are those of Pillow's `save`."""
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def data_uri(picture: bytes, format: str) -> str:
    """Returns a URI that embeds an image file in a page."""
    return f"data:image/{format};base64,{base64.b64encode(picture).decode()}"


def render(package: str, template: str, **values: Any) -> str:
    """Fills a template from a package's `templates` folder. It may use those of this package."""
    return _printable_lines(_template(package, template).render(values))


def render_stream(package: str, template: str, **values: Any) -> Iterator[str]:
    """Yields what `render` returns in pieces, so that a long page is never all in memory."""
    return map(_printable_lines, _template(package, template).generate(values))


def _printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))  # A page may be printed to a terminal.


@functools.cache
def _template(package: str, template: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(package), jinja2.PackageLoader(__package__)]
        ),
        autoescape=template.endswith((".html", ".kml")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    filters = clock, score, counted, plain, data_uri, file_name, public_id
    environment.filters.update({function.__name__: function for function in filters})
    return environment.get_template(template)
