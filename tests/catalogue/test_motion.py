"""A generated clip's motion reaches the catalogue and its outputs, and its mover can be found."""

import json
from types import SimpleNamespace
from unittest import mock
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

from capera_jax.catalogue import opening
from capera_jax.catalogue.filters import Filter
from capera_jax.catalogue.models import Models
from capera_jax.catalogue.picture_reader import PictureReader
from capera_jax.catalogue.vectors import unit
from tests.support.cards import features, flight_log, northward, table
from tests.support.catalogues import ranker_of
from tests.support.commands import succeed
from tests.support.footage import encode
from tests.support.moving_scenes import FPS, film, with_thing

RED = np.float32([1, 0, 0])
FORM = "[latitude: {0:.6f}] [longitude: {1:.6f}] [rel_alt: 42.0 abs_alt: 142.0]"


def middle_pixels(frames):
    return unit(np.array([frame[8, 8] for frame in frames], np.float32))


@pytest.fixture
def out(tmp_path):
    """A small red van drives right along the top of a steady view of grey ground."""
    van = Image.new("RGB", (24, 16), "red")
    frames = with_thing(film(), (60, 45), (40, 0), thing=van)
    (tmp_path / "a.mp4").write_bytes(encode([np.asarray(frame) for frame in frames], rate=FPS))
    (tmp_path / "a.SRT").write_text(flight_log(northward(3), FORM))
    embedder = SimpleNamespace(size=16, resample="bilinear", batch_sizes=(1, 1))
    embedder.frames = middle_pixels
    with mock.patch.object(Models, "pictures", PictureReader(embedder)):
        succeed("index", tmp_path / "a.mp4", f"--output={tmp_path / 'out'}", "--nocaptions")
    return tmp_path / "out"


def test_every_output_has_the_motion_the_height_and_the_speed(out):
    [row], [point] = table(out), features(out, "Point")
    [mover] = json.loads(row["movers"])
    assert (row["camera"], row["height"], row["speed"]) == ("still", "42.0", "11.1")
    assert mover["direction"] == "right" and point["properties"]["movers"] == [mover]
    kml = ElementTree.parse(out / "captions.kml")
    assert json.loads(kml.findtext(".//{*}Data[@name='movers']/{*}value")) == [mover]
    page = (out / "index.html").read_text("utf-8")
    assert "<bdi>moving right · camera still · 42 m high · 11.1 m/s</bdi>" in page


def test_a_small_mover_is_found_by_its_close_up_at_its_own_time(out):
    with opening.for_reading(out) as catalogue:
        among, _ = catalogue.search_index.passing(Filter("still", moving=True))
        [hit] = ranker_of(catalogue).best("", RED, 1, among)
    assert hit.time == hit.moment.motion.movers[0].time and hit.score > 0.7  # Grey gives 0.58.


def test_outputs_without_places_have_nothing_from_the_log(out):
    succeed("index", f"--output={out}", "--noplaces")
    assert table(out)[0].keys().isdisjoint({"height", "speed"})
    assert "m high" not in (out / "index.html").read_text("utf-8")
