"""Made-up memory cards, with flight logs and tagged photos, and toy models to index them."""

import csv
import errno
import json
import sqlite3
from contextlib import closing
from fractions import Fraction
from pathlib import Path
from unittest import mock

import av
import numpy as np
from PIL import ExifTags, Image

from tests.support.footage import encode

RGB = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200), "yellow": (220, 220, 0)}
LABELLED = "[iso: 100] [latitude: {0}] [longitude: {1}] [rel_alt: 5.0 abs_alt: 105.0]"


def timed(lines, first=0):
    """A subtitle a second."""

    def clock(seconds):
        return f"00:{seconds // 60:02}:{seconds % 60:02},000"

    cues = enumerate(lines, first)
    return "".join(f"{n + 1}\n{clock(n)} --> {clock(n + 1)}\n{line}\n\n" for n, line in cues)


def northward(seconds, latitude=52.0, longitude=4.0):
    """At 11 metres a second."""
    return [(round(latitude + second / 10_000, 6), longitude) for second in range(seconds)]


def flight_log(places, form=LABELLED):
    return timed(f"2025-06-01 09:30:00.000\n{form.format(*place)}" for place in places)


def film(path, *colours, seconds=2, **options):
    """One shot for each colour."""
    frames = [np.full((36, 64, 3), RGB[colour], np.uint8) for colour in colours]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode([f for f in frames for _ in range(5 * seconds)], rate=5, **options))
    return path


def subtitle_track(lines):
    """For `film(before=...)`: a line a second, as DJI's older drones store their log."""

    def add(container):
        stream = container.add_stream("mov_text")
        stream.time_base, stream.codec_context.subtitle_header = (
            Fraction(1, 1000),
            b"[Script Info]\n",
        )
        packets = [av.Packet(len(text).to_bytes(2) + text) for text in map(str.encode, lines)]
        for second, packet in enumerate(packets):
            packet.stream, packet.time_base, packet.duration = stream, Fraction(1, 1000), 1000
            packet.pts = packet.dts = 1000 * second
        return packets

    return add


def photograph(path, colour="green", taken="2025:06:02 10:00:00", **gps):
    exif = Image.Exif()
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS[f"GPS{name}"]: x for name, x in gps.items()}
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.DateTimeOriginal: taken}
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (60, 40), RGB[colour]).save(path, exif=exif)
    return path


SYDNEY = {"Latitude": (33, 51, 36), "LatitudeRef": "S"}
SYDNEY |= {"Longitude": (151, 12, 36), "LongitudeRef": "E"}
FIRST, SECOND, PHOTO = "DCIM/100/DJI_0001.MP4", "DCIM/101/DJI_0001.MP4", "DCIM/101/DJI_0002.JPG"


def write_card(card):
    """A flight of two shots with a log, one without, and a photo."""
    film(card / FIRST, "red", "blue")
    (card / "DCIM/100/DJI_0001.SRT").write_text(flight_log(northward(4)))
    film(card / SECOND, "yellow")
    photograph(card / PHOTO, **SYDNEY)
    return card


def toy_flags(home):
    """Those for search alone, and those that captions need too."""
    from tests.support.siglip_files import write_siglip  # These import JAX, which is slow.
    from tests.support.smolvlm_files import write_smolvlm

    seeing = [f"--embedder={write_siglip(home / 'siglip')}", f"--config.cache_dir={home / 'cache'}"]
    write_smolvlm(home / "smolvlm")
    speaking = [f"--config.encoder.weights={home / 'smolvlm'}", "--config.decode.max_length=6"]
    return seeing, [*speaking, "--config.dtype=float32"]


def failing(name, method):
    """As a card reader does now and then."""

    original = getattr(Path, method)

    def read(path, *arguments, **options):
        if path.name == name:
            raise OSError(errno.EIO, "Input/output error")
        return original(path, *arguments, **options)

    return mock.patch.object(Path, method, read)


def table(folder, name="captions.csv"):
    with (folder / name).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def features(folder, kind):
    found = json.loads((folder / "captions.geojson").read_text())["features"]
    return [feature for feature in found if feature["geometry"]["type"] == kind]


def everything_in(folder):
    """Each file's content, and in the database's place each of its rows."""
    paths = (path for path in folder.rglob("*") if path.is_file())
    found = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
    if "catalogue.sqlite" in found:
        with closing(sqlite3.connect(folder / "catalogue.sqlite")) as database:
            assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
            tables = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
            found["catalogue.sqlite"] = {
                name: set(database.execute(f"SELECT * FROM {name}")) for [name] in tables.fetchall()
            }
    return found
