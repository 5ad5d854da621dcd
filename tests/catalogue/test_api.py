"""The public `Catalogue`, and the commands that call it."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date, datetime, timedelta, timezone
from pathlib import Path
from unittest import mock

import pytest

from capera_jax import Catalogue, InputError
from capera_jax.catalogue import embedder_choice, opening, search
from capera_jax.inference import opening as model_opening
from tests.support.cards import FIRST, PHOTO, SECOND, everything_in, photograph, table
from tests.support.catalogues import enter, moment
from tests.support.colour_search import NOORDWIJK, fly, indexed, write_flights
from tests.support.commands import capera, refused, searched_rows, succeed


@pytest.fixture
def card(tmp_path):
    return write_flights(tmp_path / "card")


@pytest.fixture
def catalogue(card, out):
    with indexed(card, out) as catalogue:
        yield catalogue


def names(hits):
    return [Path(hit.file).name for hit in hits]


def test_a_hit_has_the_fields_of_the_commands_row(catalogue):
    catalogue.correct(2, caption="Smoke.", note="Call them.", mark="confirmed")
    hits, rows = catalogue.search("smoke"), searched_rows(catalogue.folder, "smoke")
    assert len(hits) == 5 and len({*hits, *catalogue.search("smoke")}) == 5
    for hit, row in zip(hits, rows, strict=True):
        assert {name: getattr(hit, name) for name in row} == row == hit.row()
    assert (hits[0].start, hits[0].latitude, hits[0].filmed) == (4, 52.2406, "2025-06-01T09:30:00")
    [photo] = catalogue.search(flight="DJI_0003.JPG")
    assert (photo.latitude, photo.camera, photo.note, photo.score) == (None,) * 4


def test_models_are_loaded_once_for_many_runs_and_searches(tmp_path, toy, made):
    embedder, *flags = (flag.partition("=") for flag in [*toy[0], *toy[1]])
    overrides = {name.removeprefix("--config."): value for name, _, value in flags}
    on_load = mock.Mock()
    catalogue = Catalogue(tmp_path, embedder=embedder[2], on_load=on_load)
    with (
        mock.patch.object(embedder_choice, "Embedder", wraps=embedder_choice.Embedder) as siglip,
        mock.patch.object(model_opening, "open_model", wraps=model_opening.open_model) as captioner,
        mock.patch.object(search, "Ranker", wraps=search.Ranker) as vectors,
    ):
        for count, name in enumerate((SECOND, PHOTO), 1):
            catalogue.index(str(made[0] / name), overrides=overrides)
            assert [len(catalogue.search(words)) for words in ("red", "blue")] == [count] * 2
            catalogue.correct(1, note="This changes no vector.")
            catalogue.search("red")
    assert [one.call_count for one in (siglip, captioner, on_load, vectors)] == [1, 1, 1, 2]


def test_a_picture_finds_the_frame_that_it_is(made):
    card, out, _ = made
    by_flag, by_path = (searched_rows(out, f"{flag}{card / PHOTO}") for flag in ("--image=", ""))
    best = by_flag[0]
    assert by_flag == by_path and (best["file"], best["query"]) == (
        str(card / PHOTO),
        "DJI_0002.JPG",
    )
    assert best["score"] == pytest.approx(1, abs=1e-3) and best["confident"]
    assert Catalogue(out).search(image=(card / PHOTO).read_bytes())[0].id == best["id"]
    assert Catalogue(out).search(str(card / PHOTO))[0].score == best["score"]
    assert "No such file" in refused("search", f"--index={out}", "./smoek.jpg")
    log = card / FIRST.replace("MP4", "SRT")
    for bad in (log, card / "absent.jpg"):
        assert bad.name in refused("search", f"--index={out}", f"--image={bad}")
    assert "not by two" in refused("search", f"--index={out}", f"--image={card / PHOTO}", "red")


def test_more_like_this_leaves_the_moment_itself_out_and_needs_no_model(catalogue):
    [water] = catalogue.search(flight="DJI_0002.MP4")
    with mock.patch.object(embedder_choice, "embedder_of", side_effect=AssertionError):
        hits = Catalogue(catalogue.folder).search(like=water)
    assert [hit.confident for hit in hits] == [True, False, False, False]
    assert (hits[0].caption, hits[0].start) == ("A blue field.", 8)
    assert [row["id"] for row in searched_rows(catalogue.folder, f"--like={water.id}")] == [
        hit.id for hit in hits
    ]


DATES = {
    "evening": "2025-06-01T23:59:55",
    "sydney": "2025-06-02T08:00:00+10:00",
    "london": "2025-06-03T00:00:00+00:00",
    "undated": "",
}


@pytest.mark.parametrize(
    ("conditions", "found"),
    [
        ({"after": "2025-06-01", "before": "2025-06-01"}, ["evening"]),
        ({"after": "2025-06-02"}, ["london", "sydney", "evening"]),  # It goes on past midnight.
        ({"before": date(2025, 6, 2)}, ["sydney", "evening"]),
        ({"after": "20250603"}, ["london"]),
        ({"after": "2025-06-02T07:00", "before": datetime(2025, 6, 2, 8)}, ["sydney"]),
        ({"before": "2025-06-01T22:00Z"}, ["sydney"]),
        ({"after": datetime(2025, 6, 2, 17, tzinfo=timezone(timedelta(hours=-7)))}, ["london"]),
    ],
)
def test_dates_are_inclusive_and_go_by_the_cameras_clock(tmp_path, conditions, found):
    with opening.for_writing(tmp_path) as store:
        for name, filmed in DATES.items():
            enter(store, Path("/", name), [moment(0, 10)], filmed=filmed)
    hits = Catalogue(tmp_path).search(**conditions)
    assert names(hits) == found
    assert hits.left_out == "The filter leaves out 1 moment with no date."


@pytest.mark.parametrize(
    ("centre", "place", "metres"),
    [
        ((52, 4), (52.001, 4), 111.2),  # A degree of a great circle is 111.195 km.
        ((60, 4), (60, 4.001), 55.6),
        ((0.001, 179.9995), (0.001, -179.9995), 111.2),
        ((89.999, 10), (89.999, -170), 222.4),
        ((0, 10), (0, 100), 10_007_543.4),
    ],
)
def test_near_is_measured_along_a_great_circle(tmp_path, centre, place, metres):
    with opening.for_writing(tmp_path) as store:
        enter(store, Path("/a"), [moment(0, 2, place=place), moment(20, 22)])
    inside, outside = (Catalogue(tmp_path).search(near=(*centre, metres + d)) for d in (0.2, -0.2))
    assert ([hit.start for hit in inside], outside) == ([0], [])
    assert inside.left_out == "The filter leaves out 1 moment with no place."


@pytest.mark.parametrize(
    ("north", "east", "metres", "starts"),
    [
        (52.24, 4.45, 1, [0]),  # The take-off, 22 m from the first moment's own place.
        (52.2404, 4.45, 1, [0, 4]),  # Where one moment ends and the next begins.
        (52.24075, 4.4501, 7, [4]),  # It is 6.8 m beside the way, and further from any fix.
        (52.24075, 4.4501, 6.5, []),
        (52.2412, 4.45, 11.5, [8]),  # It is 11.1 m beyond the landing.
        (52.2412, 4.45, 10.5, []),
    ],
)
def test_near_finds_a_moment_anywhere_along_its_way(catalogue, north, east, metres, starts):
    assert [hit.start for hit in catalogue.search(near=(north, east, metres))] == starts
    assert len(catalogue.flights(near=(north, east, metres))) == bool(starts)


def test_a_filter_sees_what_has_changed_since_the_last_search(catalogue, card):
    def found():
        return len(catalogue.search("smoke", mark="unmarked", after="2025-06-08"))

    assert found() == 1
    Catalogue(catalogue.folder).index(fly(card / "new.MP4", "red", day="2025-07-01"))
    assert found() == 2
    Catalogue(catalogue.folder).correct(4, mark="rejected")
    assert found() == 1


def test_the_command_narrows_by_date_place_and_flight(catalogue, card):
    index = f"--index={catalogue.folder}"

    def found(*flags):
        return sorted(
            {Path(row["file"]).name[7] for row in searched_rows(catalogue.folder, *flags)}
        )

    assert found("--after=2025-06-02", "water") == found("--near=53.05,4.8,500") == ["2"]
    assert found("--before=2025-06-01", "--near={},{},1000".format(*NOORDWIJK)) == ["1"]
    assert found("--flight=dji_0001.mp4") == found(f"--flight={card}/DJI_0001.MP4") == ["1"]
    assert found(f"--flight={card}") == ["1", "2", "3"]
    none = capera("search", index, "--after=2026-01-01", "--near=-33.9,151.2,10", "water")
    assert "No moment passes" in none.out and "1 moment with no date or no place" in none.err
    assert "no flight called '0001.MP4'" in refused("search", index, "--flight=0001.MP4")
    assert "Swap" in refused("search", index, "--after=2025-06-02", "--before=2025-06-01")
    for flag in (
        *("--after=01/02/2025", "--before=2025-13-01", "--after=", "--mark=yes", "--near=52,4"),
        *("--near=91,4,5", "--near=52,181,5", "--near=52,4,0", "--near=52,,5", "--near=nan,4,5"),
    ):
        assert f"{flag.partition('=')[0]} takes" in refused("search", index, flag)


def test_the_command_exports_what_it_found(catalogue, card, tmp_path):
    catalogue.correct(2, mark="confirmed")
    index, sent = f"--index={catalogue.folder}", tmp_path / "sent"
    result = succeed("search", index, "--mark=confirmed", "--format=jsonl", f"--export={sent}")
    assert json.loads(result.out)["id"] == 2 and "1 clip and 1 still" in result.err
    assert b"52.24" not in (sent / "moments.csv").read_bytes()
    succeed("search", index, "--top=1", "smoke", "water", f"--export={sent}", "--places")
    assert "52.2406" in [row["latitude"] for row in table(sent, "moments.csv")]
    catalogue.correct(1, mark="rejected")
    doubtful = succeed("search", index, "--top=3", "smoke", f"--export={sent}").err
    assert "Among them: 2 not confident, 1 rejected." in doubtful
    assert "is for --export" in refused("search", index, "smoke", "--places")
    assert str(card) in refused("search", index, "smoke", f"--export={card}")
    (card / "DJI_0001.MP4").unlink()
    offline = capera("search", index, "--top=1", "smoke", f"--export={tmp_path / 'other'}")
    assert offline.status == 3 and "offline" in offline.err


def test_an_export_has_what_was_corrected_since_the_search(catalogue, tmp_path):
    hits = catalogue.search("smoke", top=1)
    catalogue.correct(hits[0].id, caption="Stubble.", note="Told them.", mark="confirmed")
    catalogue.export(hits, str(tmp_path / "sent"))
    [row] = table(tmp_path / "sent", "moments.csv")
    assert (row["caption"], row["note"], row["mark"]) == ("Stubble.", "Told them.", "confirmed")
    other = Catalogue(tmp_path / "other")
    other.index(fly(tmp_path / "b.mp4", "blue", "green"))
    with pytest.raises(InputError, match="from another catalogue"):
        other.export(hits, tmp_path / "wrong")
    with pytest.raises(InputError, match="from another catalogue"):
        other.correct(hits[0], note="This is not of that moment.")


def test_flights_are_summed_up_the_newest_first(catalogue, card):
    catalogue.correct(1, caption="A blue field.")
    later, first = catalogue.flights()
    assert (later.name, first.file) == ("card/DJI_0002.MP4", str(card / "DJI_0001.MP4"))
    assert (first.filmed, first.duration, first.height) == ("2025-06-01T09:30:00", 12, 5)
    assert first.distance == pytest.approx(11 * 11.1195, abs=0.1)
    assert first.seen == ["A blue field.", "A red field."]
    assert catalogue.flights(before="2025-06-07") == [first]
    assert [hit.id for hit in catalogue.search(flight=first)] == first.moments


def test_threads_correct_and_search_while_a_run_adds_footage(catalogue, card):
    for number in range(6):
        photograph(card / f"{number}.jpg", taken=f"2025:07:0{number + 1} 10:00:00")

    def work(number):
        catalogue.correct(1 + number % 5, note=f"note{number % 5}")
        return catalogue.search(f"note{number % 5}")[0].id

    with ThreadPoolExecutor(4) as pool:
        run = pool.submit(Catalogue(catalogue.folder).index, card)
        assert list(pool.map(work, range(30))) == [1, 2, 3, 4, 5] * 6
    assert run.result().moments == len(catalogue.search("water", top=None)) == 11


def test_a_catalogue_of_format_2_is_read_as_it_is_and_migrated_by_a_correction(catalogue):
    catalogue.correct(2, caption="Our bonfire.")
    expected = catalogue.search("bonfire", near=(*NOORDWIJK, 500), after="2025-06-01")
    with closing(sqlite3.connect(catalogue.folder / "catalogue.sqlite")) as database:
        database.executescript(
            "ALTER TABLE corrections DROP COLUMN mark; DROP TABLE flights; DROP TABLE legs; "
            "ALTER TABLE measurements DROP COLUMN x; PRAGMA user_version = 2"
        )
    before = everything_in(catalogue.folder)
    assert catalogue.search("bonfire", near=(*NOORDWIJK, 500), after="2025-06-01") == expected
    assert everything_in(catalogue.folder) == before
    assert catalogue.correct(2, mark="confirmed").caption == "Our bonfire."
    assert [hit.id for hit in catalogue.search(mark="confirmed")] == [2]


def test_mistakes_are_named_and_create_nothing(catalogue, tmp_path):
    for call, message in {
        lambda: catalogue.correct(99, note="a"): "no moment 99",
        lambda: catalogue.correct(2**70, note="a"): "no moment",
        lambda: catalogue.correct(1): "Give a caption",
        lambda: catalogue.correct(1, mark="yes"): "not 'yes'",
        lambda: catalogue.correct(1, caption="a" * 1001): "at most 1,000",
        lambda: catalogue.correct(1, note="a\udcff"): "not text",
        lambda: catalogue.search(moving="false"): "True or False",
        lambda: catalogue.search(flight="~nobody9.MP4"): "no flight called",
        lambda: catalogue.search("a", top=0): "at least 1",
        lambda: catalogue.export([], tmp_path / "new"): "no hit",
        lambda: Catalogue(tmp_path / "new").search("a"): "holds no catalogue",
        lambda: Catalogue(tmp_path / "new").correct(1, note="a"): "holds no catalogue",
        lambda: Catalogue("gs://bucket/flights"): "not on this machine",
    }.items():
        with pytest.raises(InputError, match=message):
            call()
    assert not (tmp_path / "new").exists()
