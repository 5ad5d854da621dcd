"""Writes the points and the tracks of captions.geojson and captions.kml."""

import functools
import html
from collections.abc import Sequence
from typing import Any

from capera_jax.errors import printable
from capera_jax.inference.transcripts import Row
from capera_jax.media.tracks import Place
from capera_jax.pages.rendering import clock
from capera_jax.text.formats import as_json, on_one_line, printable_lines, without_markup

Parts = Sequence[Sequence[Place]]  # A track, in parts that do not cross 180 degrees.


class GeoJson:
    """Gives the pieces of one GeoJSON file, in which the longitude comes first."""

    start, end = '{"type": "FeatureCollection", "features": [', "\n]}\n"

    def __init__(self) -> None:
        self._separator = "\n"

    def point(self, place: Place, fields: Row) -> str:
        """Returns the feature of a moment."""
        return self._feature("Point", place[::-1], fields)

    def track(self, parts: Parts, fields: Row) -> str:
        """Returns the feature of a flight."""
        lines = [[place[::-1] for place in part] for part in parts]
        if len(lines) == 1:
            return self._feature("LineString", lines[0], fields)
        return self._feature("MultiLineString", lines, fields)

    def _feature(self, kind: str, coordinates: Any, properties: Row) -> str:
        separator, self._separator = self._separator, ",\n"
        geometry = {"type": kind, "coordinates": coordinates}
        feature = {"type": "Feature", "geometry": geometry, "properties": properties}
        return separator + as_json(feature)


class Kml:
    """Gives the pieces of a KML file.

    Google Earth reads names and descriptions as HTML, so their text is made inert or escaped twice.
    """

    start = (
        '<?xml version="1.0" encoding="UTF-8"?>\n<kml xmlns="http://www.opengis.net/kml/2.2">\n'
        '<Document>\n<name>captions</name>\n<Style id="track"><LineStyle><color>ffd66f1f</color>'
        "<width>3</width></LineStyle></Style>\n"
    )
    end = "</Document>\n</kml>\n"

    def point(self, place: Place, fields: Row) -> str:
        """Returns the placemark of a moment."""
        span = f", {clock(fields['start'])} to {clock(fields['end'])}" if fields["end"] else ""
        written = (fields[name] for name in ("mark", "note") if name in fields)
        lines = "\n".join([printable(fields["file"]) + span, *written])
        description = html.escape(_escaped(lines).replace("\n", "<br>"))
        return (
            f"<Placemark>\n{_name(on_one_line(fields['caption']) or fields['file'])}\n"
            f"<description>{description}</description>\n{_data(fields)}"
            f"<Point><coordinates>{_position(place)}</coordinates></Point>\n</Placemark>\n"
        )

    def track(self, parts: Parts, fields: Row) -> str:
        """Returns the placemark of a flight."""
        lines = "".join(
            f"<LineString><tessellate>1</tessellate><coordinates>\n{positions}\n"
            "</coordinates></LineString>\n"
            for positions in ("\n".join(map(_position, part)) for part in parts)
        )
        geometry = lines if len(parts) == 1 else f"<MultiGeometry>\n{lines}</MultiGeometry>\n"
        date = _data({"filmed": fields["filmed"]}) if fields["filmed"] else ""
        heading = f"{_name(fields['file'])}\n<styleUrl>#track</styleUrl>"
        return f"<Placemark>\n{heading}\n{date}{geometry}</Placemark>\n"


def _escaped(text: str) -> str:
    return html.escape(printable_lines(text))


def _name(text: str) -> str:
    return f"<name>{html.escape(without_markup(text, '<'))}</name>"


def _position(place: Place) -> str:
    return f"{place.longitude:.7f},{place.latitude:.7f}"


def _data(fields: Row) -> str:
    def text(value: Any) -> Any:
        if isinstance(value, float | int):
            return value
        return _escaped(value if isinstance(value, str) else as_json(value))

    items = "".join(
        f'<Data name="{_key(name)}"><value>{text(value)}</value></Data>\n'
        for name, value in fields.items()
        if value is not None
    )
    return f"<ExtendedData>\n{items}</ExtendedData>\n"


_key = functools.cache(_escaped)  # Every point has much the same fields.
