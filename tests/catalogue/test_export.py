"""An export stands alone, says nothing private, and replaces nothing but an earlier export."""

import csv
import errno
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from capera_jax.catalogue import export, export_folder
from capera_jax.catalogue.records import Answer, Copy, FootageRecord, Match, Moment
from capera_jax.catalogue.stamps import stamp_of
from capera_jax.errors import InputError
from capera_jax.media import transcoding
from capera_jax.media.geotags import read_geotags
from capera_jax.media.tracks import Fix, Place
from capera_jax.pages.rendering import encoded
from tests.support.cards import SYDNEY, everything_in, film, northward, photograph, subtitle_track
from tests.support.footage import blanked, encode, number_of
from tests.support.sent import changes_in, opened, pixels_of
from tests.support.telemetry import data_stream, dji_samples, gopro_samples, tagged

FIX = Fix(0, Place(-33.86123, 151.21456), height=87.6, speed=12.3, altitude=654.3, heading=271.9)
THUMBNAIL = encoded(Image.new("RGB", (16, 9), "teal"), "WEBP")
needs_exiftool = pytest.mark.skipif(
    not shutil.which("exiftool"), reason="ExifTool is not installed"
)


def found(path, start=1.0, end=2.0, query="smoke", confident=True, **fields):
    """A hit in a file, with the query that found it."""
    copy = Copy(path.name, path, Path(*path.parts[-2:]), stamp_of(path), "")
    footage = FootageRecord(str(path), end and 4.0, "2025-06-01T09:30:00+02:00", True, [copy])
    fields = {"caption": "A field.", "fix": FIX} | fields
    moment = Moment(1, start, end, logprob=-1.0, thumbnail=THUMBNAIL, **fields)
    return query, Match(0.1, (start + end) / 2, confident, footage, moment)


def rows(folder):
    with (folder / "moments.csv").open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def text_of(folder):
    """The page without its pictures."""
    return re.sub(r'"data:[^"]*"', "", (folder / "index.html").read_text("utf-8"))


@pytest.fixture
def video(tmp_path):
    (path := tmp_path / "secret client/DJI_0001.MP4").parent.mkdir()
    path.write_bytes(encode(40))
    return path


@pytest.fixture
def out(tmp_path):
    return tmp_path / "to send/out"


def test_each_hit_has_its_clip_its_still_and_its_row(video, out):
    photo = photograph(video.with_name("DJI_0002.JPG"))
    result = export.write([found(video, 1.2, 2.0), found(photo, 0, 0)], out, places=False)
    assert (result.clips, result.stills, result.missing) == (1, 2, ())
    assert (
        str(result) == f"Exported 1 clip and 2 stills to {out}."
        and result.page == out / "index.html"
    )
    first, second = rows(out)
    assert list(changes_in(out / first["clip"])) == list(range(12, 20))
    assert number_of(pixels_of((out / first["still"]).read_bytes())) == 16
    assert (first["file"], first["start"], first["end"]) == ("DJI_0001.MP4", "1.2", "2.0")
    assert (second["clip"], Image.open(out / second["still"]).size) == ("", (60, 40))
    media = {"01_DJI_0001_0m01s.mp4", "01_DJI_0001_0m01s.jpg", "02_DJI_0002.jpg"}
    assert set(re.findall(r'(?:src|href)="(.*?)"', text_of(out))) == media | {"moments.csv"}
    assert {p.name for p in out.iterdir()} == media | {"index.html", "moments.csv", ".export.json"}
    assert "1 Jun 2025, 09:30 (UTC+02:00)" in text_of(out)


def test_what_a_person_wrote_is_told_from_a_models_and_stays_text(video, out):
    written = {"caption": "=1+1 <b>", "corrected": True, "note": "@Zoë\n<i>", "mark": "rejected"}
    asked = {"answers": {"Is it <u>?": Answer("Yes.", 0.93)}, "confident": False}
    export.write([found(video, **written), found(video, 2, 3, "<s>", **asked)], out, places=False)
    first, second = rows(out)
    assert (first["caption"], first["caption_by"]) == ("'=1+1 <b>", "person")
    assert (first["note"], first["mark"], first["confident"]) == ("'@Zoë <i>", "rejected", "True")
    assert (second["caption_by"], second["confident"]) == ("model", "False")
    assert (second["answer: Is it <u>?"], second["probability: Is it <u>?"]) == ("Yes.", "0.93")
    header, one, other = text_of(out).split("<article")
    assert "A model wrote the captions" in header
    assert "=1+1 &lt;b&gt;" in one and "@Zoë<br>&lt;i&gt;" in one
    assert "corrected by a person" in one and "Rejected by a person" in one
    assert "Not a confident match" in other and "Not a confident match" not in one
    assert "Is it &lt;u&gt;?" in other and "93% yes" in other and "<s>" not in header + other


def test_a_moment_that_several_queries_found_is_exported_once(video, out):
    hits = [found(video, query="boat", confident=False), *(found(video, query=q) for q in "aba")]
    hits += [found(video, 2, 3, ""), found(video, 2, 3, "boat", confident=False)]
    assert export.write(hits, out, places=False).clips == 2
    assert [(r["query"], r["confident"]) for r in rows(out)] == [
        ("a; b", "True"),
        ("boat", "False"),
    ]


def test_names_are_safe_on_every_disk_and_unique(video, out):
    names = ["CON.mp4", 'a<>:"|?*\\ #%\n..mp4', "é" * 120 + ".mp4", "x/a.mp4", "y/A.mp4", "नदी.mp4"]
    paths = [film(video.parent / name, "red") for name in names]
    export.write([found(path) for path in paths], out, places=False)
    stems = ["01_CON", "02_a", f"03_{'é' * 40}", "04_a", "05_A", "06_नदी"]
    assert sorted(p.name for p in out.glob("*.mp4")) == [f"{stem}_0m01s.mp4" for stem in stems]


def test_offline_and_unreadable_hits_keep_their_rows_and_stop_no_other(video, out, caplog):
    gone, junk, damaged = (video.with_name(f"{name}.mp4") for name in ("gone", "junk", "damaged"))
    gone.touch()
    junk.write_text("not a video")
    damaged.write_bytes(blanked(encode(40), 24, 38))
    hits = [found(gone), found(junk), found(damaged, 0, 3.9), found(video)]
    gone.unlink()
    result = export.write(hits, out, places=False)
    assert result.missing == ("gone.mp4 at 0:01", "junk.mp4 at 0:01", "damaged.mp4 at 0:00")
    assert [row["problem"] for row in rows(out)] == ["offline", "unreadable", "unreadable", ""]
    assert (result.clips, result.stills) == (1, 2) and len(list(out.glob("*.mp4"))) == 1
    assert result.page.read_text("utf-8").count("data:image/webp") == 2
    assert f"{gone} is offline" in caplog.text and f"{junk}: not a video" in caplog.text
    assert not any(b"secret" in content for content in everything_in(out).values())


@pytest.mark.parametrize(
    "query",
    ["/home/secret/boat.jpg", "C:\\secret\\boat.jpg", "secret/boat.jpg", "~/secret/boat.jpg"],
)
def test_no_file_names_a_folder(query, video, out):
    export.write([found(video, query=query), found(video, 2, 3, "cars/trucks")], out, places=True)
    assert [row["query"] for row in rows(out)] == ["boat.jpg", "cars/trucks"]
    for content in everything_in(out).values():
        assert b"secret" not in content and b"to send" not in content


def test_places_are_given_only_when_asked_for(video, out):
    facts = ["-33.86123", "151.21456", "Australia", "87.6", "12.3", "654.3", "271.9"]
    export.write([found(video), found(video, 2, 3, fix=None)], out, places=True)
    placed, unplaced = rows(out)
    assert all(fact in ",".join(placed.values()) for fact in facts) and not unplaced["town"]
    assert all(fact in text_of(out) for fact in [*facts[:3], "88 m", "12.3 m/s", "GeoNames"])
    [feature] = json.loads((out / "moments.geojson").read_text("utf-8"))["features"]
    assert feature["geometry"] == {"type": "Point", "coordinates": [151.21456, -33.86123]}
    for name in (placed["clip"], placed["still"]):
        np.testing.assert_allclose(read_geotags(out / name).track[0].place, FIX.place, atol=1e-4)

    export.write([found(video)], out, places=False)
    [row] = rows(out)
    assert not {"latitude", "town", "height"} & row.keys() and not list(out.glob("*.geojson"))
    assert not any(fact in text_of(out) + str(row) for fact in [*facts, "88 m", "GeoNames"])
    assert not any(read_geotags(out / row[kind]).track for kind in ("clip", "still"))


def positions(path):
    """Every tag of a position that ExifTool finds in a file or a folder, and in their streams."""
    command = ["exiftool", "-ee", "-a", "-u", "-G3:1", "-json", "-ext", "*", str(path)]
    reports = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    names = [name for report in reports for name in report]
    return [name for name in names if re.search("gps|location|latitude|altitude", name, re.I)]


@needs_exiftool
def test_exiftool_finds_no_position_in_a_default_export_of_gopro_and_dji(tmp_path, out):
    flight, tag = northward(4), {"location": "+52.0000+004.0000/"}
    lines = [f"F/2.8, SS 320, ISO 100, EV 0, GPS ({x}, {y}, 19), D 2m, H 30m" for y, x in flight]
    gpmf, djmd = gopro_samples(flight), dji_samples("wm265e", flight)
    videos = [
        tagged(tmp_path / "GX010001.MP4", {}, data_stream(gpmf, "GoPro MET")),
        film(tmp_path / "DJI_0001.MP4", "red", seconds=4, before=subtitle_track(lines)),
        # ExifTool reads only this one's tag, so the clips' streams are also counted below.
        tagged(tmp_path / "DJI_0002.MP4", tag, data_stream(djmd, "DJI meta", 5), muxer=None),
    ]
    # DJI's track of subtitles is of QuickTime's type, which FFmpeg does not write.
    videos[1].write_bytes(re.sub(b"sbtl|tx3g", b"text", videos[1].read_bytes()))
    photo = photograph(tmp_path / "DJI_0003.JPG", **SYDNEY)
    assert [path.name for path in (*videos, photo) if not positions(path)] == []
    hits = [*(found(path, 0, 4) for path in videos), found(photo, 0, 0)]

    result = export.write(hits, out, places=False)
    assert (result.clips, result.stills) == (3, 4) and positions(out) == []
    for clip in out.glob("*.mp4"):
        with opened(clip) as container:
            assert [stream.type for stream in container.streams] == ["video"]

    export.write(hits[:1], out, places=True)
    assert [bool(positions(path)) for path in out.glob("01*")] == [True, True]


def test_a_second_export_leaves_nothing_of_the_first(video, out):
    export.write([found(video), found(video, 2, 3)], out, places=True)
    (out / ".DS_Store").touch()
    (out / "01_DJI_0001_0m01s.jpg").unlink()
    export.write([found(video, 3, 4)], out, places=False)
    export.write([found(video, 3, 4)], fresh := out.with_name("fresh"), places=False)
    assert everything_in(out) == everything_in(fresh) | {".DS_Store": b""}


@pytest.mark.parametrize(
    ("name", "cause"),
    [("letter.txt", "no export wrote"), ("moments.csv", "changes"), (".export.json", "no export")],
)
def test_a_folder_with_a_persons_work_is_refused_untouched(name, cause, video, out):
    export.write([found(video)], out, places=False)
    (out / name).write_text("Mine.")
    before = everything_in(out)
    with pytest.raises(InputError, match=cause):
        export.check_free(out)
    with pytest.raises(InputError, match=re.escape(name)):
        export.write([found(video)], out, places=False)
    assert everything_in(out) == before


def test_a_file_is_no_folder(video):
    with pytest.raises(InputError, match="is a file"):
        export.check_free(video)


def test_an_edit_during_the_export_is_kept(video, out, monkeypatch):
    export.write([found(video)], out, places=False)

    def edit_first(*arguments, write_clip=transcoding.write_clip):
        (out / "moments.csv").write_text("Mine.")
        write_clip(*arguments)

    monkeypatch.setattr(transcoding, "write_clip", edit_first)
    with pytest.raises(InputError, match=r"changes to its moments\.csv"):
        export.write([found(video)], out, places=False)
    assert (out / "moments.csv").read_text() == "Mine."


def test_the_last_copy_of_a_clip_is_not_replaced_by_a_thumbnail(video, out):
    export.write([found(video)], out, places=False)
    before, hit = everything_in(out), found(video)
    video.unlink()
    with pytest.raises(InputError, match=r"DJI_0001\.MP4 at 0:01, whose footage is now offline"):
        export.write([hit], out, places=False)
    with pytest.raises(InputError, match="The footage to export lies in"):
        export.write([found(next(out.glob("*.mp4")), 0, 0.5)], out, places=False)
    assert everything_in(out) == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
def test_a_failure_leaves_the_earlier_export_or_nothing(failure, video, out, monkeypatch):
    export.write([found(video)], earlier := video.parent / "earlier", places=False)
    before = everything_in(earlier)

    def fail(source, target, *_):
        target.write_bytes(b"half")
        raise failure

    monkeypatch.setattr(transcoding, "write_clip", fail)
    for folder in (earlier, out):
        with pytest.raises(type(failure)) as raised:
            export.write([found(video, n, n + 1) for n in range(4)], folder, places=False)
        assert getattr(raised.value, "filename", str(folder)) == str(folder)
    assert everything_in(earlier) == before and not out.parent.exists()


@pytest.mark.parametrize("step", range(10))
def test_an_interrupt_while_files_are_moved_brings_the_earlier_ones_back(
    step, video, out, monkeypatch
):
    export.write([found(video)], out, places=False)
    before, steps = everything_in(out), iter(range(99))

    def rename(source, target, original=Path.rename):
        original(source, target)
        if next(steps) == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "rename", rename)
    with pytest.raises(KeyboardInterrupt):
        export.write([found(video, 2, 3)], out, places=False)
    assert everything_in(out) == before


def test_a_killed_runs_draft_is_cleared_and_a_running_ones_is_not(video, out):
    with export_folder.drafting(out) as draft:
        (draft / "clip.mp4").touch()
        with pytest.raises(InputError, match="Another run is using"):
            export.write([found(video)], out, places=False)
        assert (draft / "clip.mp4").exists()
    draft.mkdir(parents=True)
    (draft / "clip.mp4").touch()
    export.write([found(video)], out, places=False)
    assert not list(out.rglob("clip.mp4")) and not draft.parent.exists()
