"""Fills a template. In HTML and KML every value is escaped, so users' text stays text."""

import base64
import html
import io
import re
from collections.abc import Iterator
from typing import Any

import jinja2
from PIL import Image

from capera_jax.errors import printable
from capera_jax.storage.public_names import file_name, public_id
from capera_jax.text import formats


def clock(seconds: float) -> str:
    """A time as 0:05, 12:30.5 or 1:02:03."""
    text = formats.timestamp(round(seconds, 1))[:-2].removesuffix(".0")
    return text.removeprefix("00:").removeprefix("0")


def score(value: float | None) -> str:
    return "\N{EN DASH}" if value is None else f"{value:.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def plain(text: str) -> str:
    """Text that Markdown shows as it is."""
    line = html.escape(" ".join(text.split()), quote=False)
    return re.sub(r"([\\`*\[\]|~]|\b_|_\b)", r"\\\1", line)  # Within a word, _ is no markup.


def encoded(image: Image.Image, format: str, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def inline(picture: bytes, format: str) -> str:
    return f"data:image/{format};base64,{base64.b64encode(picture).decode()}"


def data_uri(image: Image.Image, format: str, **options: Any) -> str:
    return inline(encoded(image, format, **options), format)


def render(package: str, template: str, **values: Any) -> str:
    return "".join(pieces(package, template, **values))


def pieces(package: str, template: str, **values: Any) -> Iterator[str]:
    """The page bit by bit, so that a long one is never held whole."""
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader(
            [jinja2.PackageLoader(package), jinja2.PackageLoader(__package__)]
        ),
        autoescape=template.endswith((".html", ".kml")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        clock=clock, score=score, counted=counted, plain=plain, inline=inline
    )
    environment.filters.update(file_name=file_name, public_id=public_id)
    for piece in environment.get_template(template).generate(values):
        yield "\n".join(map(printable, piece.split("\n")))  # It may go to a terminal.
