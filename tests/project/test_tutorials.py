"""Runs the scripts that make the tutorials' footage."""

import runpy
from pathlib import Path

import av
import pytest

import capera_jax
from capera_jax.media.geotags import read_geotags

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_demo_clips_are_the_ones_that_the_tutorial_quotes():
    runpy.run_path(str(EXAMPLES / "demo_clips.py"))
    names = sorted(path.name for path in Path("demo_clips").glob("*.mp4"))
    assert len(names) == 250
    # The tutorial shows this score for the blind baseline on the demo's own test split.
    blind = dict.fromkeys(names, "a white car moves west over the grass")
    assert capera_jax.score(blind, "demo_clips")["cider"] == pytest.approx(167.29, abs=0.005)


def test_the_practice_card_has_flights_with_tracks():
    runpy.run_path(str(EXAMPLES / "practice_card.py"))
    for name, seconds in {"DJI_0001.MP4": 10, "DJI_0002.MP4": 5}.items():
        with av.open(Path("card", name)) as video:
            assert video.duration / av.time_base == pytest.approx(seconds)
        assert len(read_geotags(Path("card", name)).track) == seconds


def test_the_practice_card_never_replaces_footage():
    Path("card").mkdir()
    Path("card/DJI_0001.MP4").write_bytes(b"a real flight")
    with pytest.raises(SystemExit, match="already holds files"):
        runpy.run_path(str(EXAMPLES / "practice_card.py"))
    assert Path("card/DJI_0001.MP4").read_bytes() == b"a real flight"
