"""Plays random weeks of a drone operator, and checks that no flight, place or edit is lost."""

import random
import shutil
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.cards import RGB, features, film, flight_log, northward, table
from tests.support.colour_models import colour_models, killed_at
from tests.support.commands import capera, succeed

ACTIONS = ["fly", "format", "swap", "unplug", "move", "copy", "rename", "drop_log", "edit", "kill"]


class Flight(NamedTuple):
    colours: list[str]
    latitude: int

    def rows(self):
        """Returns the caption and the latitude of each shot. A shot lasts two seconds."""
        track = northward(2 * len(self.colours), self.latitude)
        return [(f"A {c} field.", str(track[2 * n + 1][0])) for n, c in enumerate(self.colours)]


class Operator:
    """Has two cards for one mount point and an archive disk, and knows what has been indexed."""

    def __init__(self, home, seed):
        self.rng, self.home, self.out = random.Random(seed), home, home / "out"
        self.card, self.spare, self.archive = (
            home / n for n in ("media/card", "spare", "media/disk")
        )
        for folder in (self.card, self.spare, self.archive):
            folder.mkdir(parents=True)
        self.flights, self.indexed, self.edits = {}, set(), {}  # Flights go by their files' bytes.

    def videos(self, folder):
        return sorted(folder.rglob("*.MP4"))

    def fly(self):
        """As a camera does, it numbers its files from 1 on each card."""
        for _ in range(self.rng.randint(1, 2)):
            flight = Flight(
                self.rng.sample(list(RGB), self.rng.randint(1, 3)), len(self.flights) + 1
            )
            names = (self.card / f"DCIM/100/DJI_{number:04}.MP4" for number in range(1, 999))
            path = next(name for name in names if not name.exists())

            def signed(container, flight=flight):
                container.metadata["comment"] = str(flight.latitude)
                return []

            self.flights[film(path, *flight.colours, before=signed).read_bytes()] = flight
            places = northward(2 * len(flight.colours), flight.latitude)
            path.with_suffix(".SRT").write_text(flight_log(places))

    def format(self):
        shutil.rmtree(self.card)
        self.fly()

    def swap(self):
        held = self.card.rename(self.home / "held")
        self.spare.rename(self.card)
        held.rename(self.spare)

    def unplug(self):
        """Pulls the card out in the middle of a run."""
        self.fly()
        away, moments = self.home / "away", iter(range(self.rng.randint(0, 1)))

        def pull():
            if next(moments, None) is None and not away.exists():
                self.card.rename(away)
                self.card.mkdir()

        with colour_models(pull):
            capera("index", self.card.parent, f"--output={self.out}")
        self.check()
        if away.exists():
            self.card.rmdir()
            away.rename(self.card)

    def _each_of_some(self, folder):
        videos = self.videos(folder)
        for video in self.rng.sample(videos, min(len(videos), 2)):
            yield video, f"{self.rng.getrandbits(32):08x}.MP4"

    def move(self):
        for video, name in self._each_of_some(self.card):
            video.rename(self.archive / name)
            video.with_suffix(".SRT").unlink(missing_ok=True)

    def copy(self):
        for video, name in self._each_of_some(self.card):
            shutil.copy(video, self.archive / name)

    def rename(self):
        for video, name in self._each_of_some(self.archive):
            video.rename(video.with_name(name))

    def drop_log(self):
        for video, _ in self._each_of_some(self.card):
            log = video.with_suffix(".SRT")
            if log.exists() and self.rng.random() < 0.5:
                log.write_text(log.read_text().partition("\n\n")[0])
            else:
                log.unlink(missing_ok=True)

    def edit(self):
        outputs = [p for p in sorted(self.out.rglob("*.*")) if p.suffix in (".csv", ".srt", ".kml")]
        for path in self.rng.sample(outputs, min(len(outputs), 2)):
            self.edits[path] = path.read_bytes() + b"my note %d\n" % self.rng.getrandbits(32)
            path.write_bytes(self.edits[path])

    def kill(self):
        self.fly()
        killed_at(self.rng.randint(1, 60), "index", self.card, f"--output={self.out}")
        self.check()

    def index(self):
        folder = self.rng.choice([self.card, self.card.parent])
        if videos := self.videos(folder):
            with colour_models():
                succeed("index", folder, f"--output={self.out}")
            self.indexed |= {video.read_bytes() for video in videos}

    def check(self):
        succeed("index", f"--output={self.out}")
        assert {path: path.read_bytes() for path in self.edits} == self.edits
        [ours] = [path for path in self.out.glob("captions*.csv") if path not in self.edits]
        rows = table(self.out, ours.name)
        found = Counter((row["caption"], row["latitude"]) for row in rows)
        flights = [self.flights[content] for content in self.indexed]
        assert set(found) >= {row for flight in flights for row in flight.rows()}
        assert set(found) <= {row for flight in self.flights.values() for row in flight.rows()}
        assert set(found.values()) <= {1}
        assert (self.out / "index.html").read_text().count("data:image/webp") == len(rows)
        lines = [line["geometry"]["coordinates"] for line in features(self.out, "LineString")]
        tracks = {round(line[0][1]): len(line) for line in lines}
        assert all(tracks[flight.latitude] == 2 * len(flight.colours) for flight in flights)
        for row in (row for row in rows if row["online"] == "True"):
            flight = self.flights[Path(row["file"]).read_bytes()]
            assert (row["caption"], row["latitude"]) in flight.rows()


@pytest.mark.parametrize("seed", range(3))
def test_no_flight_place_or_edit_is_ever_lost(tmp_path, seed):
    operator = Operator(tmp_path, seed)
    for action in ["fly", *operator.rng.sample(ACTIONS * 3, 3 * len(ACTIONS))]:
        getattr(operator, action)()
        operator.index()
        operator.check()
    present = {video.read_bytes() for video in operator.videos(tmp_path / "media")}
    assert len(operator.indexed - present) >= 3  # So much is known from the catalogue alone.
