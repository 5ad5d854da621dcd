"""What the app's server answers, and whom and what it refuses."""

import io
import json
import signal
import socket
import threading
import urllib.request
import zipfile
from types import SimpleNamespace
from unittest import mock

import psutil
import pytest
from PIL import Image, ImageDraw

from capera_jax.catalogue import listing
from capera_jax.catalogue.app import server
from capera_jax.catalogue.app.routes import create_app
from tests.support.cards import SYDNEY, photograph
from tests.support.colour_search import fly, indexed, write_flights
from tests.support.commands import finish, refused, start

SECRET = b"This file is no part of the catalogue."


@pytest.fixture
def card(tmp_path):
    return write_flights(tmp_path / "card")


@pytest.fixture
def catalogue(card, out):
    with indexed(card, out) as catalogue:
        yield catalogue


@pytest.fixture
def client(catalogue):
    return create_app(catalogue).test_client()


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "other.example"},
        {"Host": "localhost.other.example:8347", "Origin": "http://localhost.other.example:8347"},
        {"Origin": "https://other.example"},
        {"Origin": "http://localhost:8888"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "iframe"},
    ],
    ids=str,
)
def test_a_foreign_origin_or_host_name_is_refused_everywhere(client, catalogue, headers):
    flight = catalogue.hit(1).flight
    for path in ("/", "/api/moments", "/api/tracks", "/thumbnails/1", f"/footage/{flight}"):
        assert client.get(path, buffered=True).status_code == 200
        answer = client.get(path, headers=headers)
        assert answer.status_code in (400, 403) and list(answer.json) == ["error"]
    changes = {"/api/moments/1": {"flight": flight, "note": "a"}}
    changes["/api/exports"] = {"hits": [{"id": 1, "flight": flight, "time": 1}]}
    for path, content in changes.items():
        assert client.post(path, json=content, headers=headers).status_code in (400, 403)
    assert not catalogue.hit(1).note and not (catalogue.folder / "exports").exists()
    assert [client.post(path, json=changes[path]).status_code for path in changes] == [200, 200]


def test_a_link_may_open_the_page_but_nothing_else_and_no_form_changes_anything(client, catalogue):
    link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
    page = client.get("/?q=smoke", headers=link, buffered=True)
    assert page.status_code == 200
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]
    assert client.get("/api/moments", headers=link).status_code == 403
    form = client.post("/api/moments/1", data='{"note": "a"}', content_type="text/plain")
    assert form.status_code == 415 and not catalogue.hit(1).note


def test_no_path_outside_the_catalogue_is_served(client, catalogue, card, tmp_path):
    secret = tmp_path / "secret.jpg"
    for path in (secret, card / "new.MP4"):
        path.write_bytes(SECRET)
    up = "../" * 12 + str(secret).lstrip("/")
    names = [str(secret), up, up.replace("/", "%2F"), up.replace("..", "%2e%2e"), "new.MP4"]
    names += ["../routes.py", "../catalogue.sqlite", str(card / "DJI_0001.SRT")]
    forms = ["/api/{}", "/static/{}", "/leaflet/{}", "/footage/{}", "/footage/{}/photo"]
    for form in [*forms, "/thumbnails/{}", "/exports/{}.zip", "/api/flights/{}"]:
        for name in names:
            assert client.get(form.format(name), follow_redirects=True).status_code == 404
    photo = photograph(tmp_path / "red.jpg", "red")  # In the box, its path is only words.
    assert client.get(f"/api/moments?q={photo}").json["caveat"].startswith("No confident")
    assert "no longer has" in client.get(f"/api/moments?picture={secret}").json["error"]
    address, video = f"/footage/{catalogue.hit(1).flight}", card / "DJI_0001.MP4"
    assert client.get(address, buffered=True).data == video.read_bytes()
    video.unlink()
    video.symlink_to(secret)
    for end in ("", "/photo", "/preview/0"):
        assert client.get(address + end).json == {"error": "card/DJI_0001.MP4 is offline."}


def test_footage_is_served_in_ranges_whatever_its_name(client, catalogue, card):
    video = fly(card / "caf\udce9 \n.html", "red", day="2025-07-01")
    catalogue.index(video)
    [hit] = catalogue.search(top=1)
    part = client.get(f"/footage/{hit.flight}", headers={"Range": "bytes=10-19"}, buffered=True)
    assert (part.status_code, part.mimetype) == (206, "video/mp4")
    assert part.data == video.read_bytes()[10:20]
    assert client.get(f"/api/moments/{hit.id}").json["flight"]["file"] == str(video)


@pytest.mark.parametrize(
    ("path", "content", "status", "cause"),
    [
        ("/api/moments?top=many", None, 400, "top: "),
        ("/api/moments?near=1,2", None, 400, "LAT,LON,METRES"),
        ("/api/moments?like=99", None, 404, "no moment 99"),
        (f"/thumbnails/{10**30}", None, 404, "no moment"),
        ("/api/basemap?south=nan&north=1&west=0&east=1", None, 400, "south: "),
        ("/api/moments/1", {"flight": "a", "note": 5}, 400, "note: "),
        ("/api/moments/1", {"flight": "a", "note": "b"}, 404, "another catalogue"),
        ("/api/exports", {"hits": [{"id": 1, "flight": "a", "time": 1}]}, 404, "another catalogue"),
        ("/api/moments/1", [], 400, "The request: "),
        ("/api/exports", {"hits": []}, 400, "no hit"),
    ],
)
def test_a_bad_request_gets_its_cause(client, path, content, status, cause):
    answer = client.get(path) if content is None else client.post(path, json=content)
    assert answer.status_code == status and cause in answer.json["error"]


def test_the_flights_of_a_search_are_those_with_a_confident_hit(client):
    def listed(query):
        answer = client.get(f"/api/flights?{query}").json
        return [one["name"][-5] for one in answer["flights"]], answer["caveat"], answer["left_out"]

    assert listed("q=smoke") == (["1"], None, None)
    assert listed("q=giraffe") == ([], 'No flight has a confident match for "giraffe".', None)
    assert listed("after=2025-06-02") == (
        ["2"],
        None,
        "The filter leaves out 1 moment with no date.",
    )


def test_a_read_only_catalogue_exports_to_a_temporary_folder(client, catalogue, tmp_path):
    hits = [{"id": 2, "flight": catalogue.hit(2).flight, "time": 5}]
    with mock.patch("os.access", return_value=False), mock.patch("tempfile.tempdir", str(tmp_path)):
        done = client.post("/api/exports", json={"hits": hits}).json
    names = zipfile.ZipFile(io.BytesIO(client.get(done["download"], buffered=True).data)).namelist()
    assert any(name.endswith(".mp4") for name in names) and f"{tmp_path}/capera_" in done["message"]
    assert not (catalogue.folder / "exports").exists()


def test_a_file_that_is_no_picture_is_refused(client):
    name = client.post("/api/pictures", data=SECRET).json["picture"]
    assert client.get(f"/api/moments?picture={name}").json["error"].startswith("The picture: ")


def test_the_map_has_each_track_and_gathers_many_photos(client, catalogue, card, monkeypatch):
    for second in range(6):
        photograph(card / f"{second}.jpg", **SYDNEY | {"Latitude": (33, 51, second)})
    catalogue.index(card)
    found = client.get("/api/tracks").json
    assert dict(found["lines"])[catalogue.hit(1).flight] == [[52.24, 4.45], [52.2411, 4.45]]
    assert [count for *_, count in found["points"]] == [1] * 6
    monkeypatch.setattr(listing, "MOST_POINTS", 2)
    points = client.get("/api/tracks").json["points"]
    assert len(points) <= 2 and sum(count for *_, count in points) == 6


@pytest.mark.parametrize(
    ("north", "east", "is_land"),
    [
        (52.37, 4.9, True),  # Amsterdam
        (52.5, 4.0, False),  # The North Sea
        (47.7, -87.5, False),  # Lake Superior
        (55.0, 80.0, True),  # Siberia, where no coast is in view
        (-17.8, 178.0 - 360, True),  # Fiji, seen from the other side of 180 degrees
    ],
)
@pytest.mark.parametrize("reach", [0.01, 2, 10])
def test_the_basemap_tells_land_from_water(client, north, east, is_land, reach):
    view = {"south": north - reach, "north": north + reach, "west": east - reach}
    shores = client.get("/api/basemap", query_string=view | {"east": east + reach}).json["shores"]
    picture = Image.new("1", (101, 101))
    for is_water, line in shores:
        points = [(50 + 200 * (x - east), 50 + 200 * (y - north)) for y, x in line]
        ImageDraw.Draw(picture).polygon(points, fill=not is_water)
    assert bool(picture.getpixel((50, 50))) == is_land


def test_serve_prints_an_address_on_loopback_and_stops_at_ctrl_c(made):
    process = start("serve", f"--index={made[1]}", "--port=0")
    try:
        address = process.stdout.readline().strip()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{address}api/moments?q=red") as answer:
            assert len(json.load(answer)["hits"]) == 4
        sockets = psutil.Process(process.pid).net_connections()
        listening = [
            "http://{}:{}/".format(*one.laddr) for one in sockets if one.status == "LISTEN"
        ]
        assert listening == [address] and address.startswith("http://127.0.0.1:")
    finally:
        process.send_signal(signal.SIGINT)
    assert "Traceback" not in finish(process).err


def test_ctrl_c_while_the_model_loads_ends_it_quietly(made):
    process = start("serve", f"--index={made[1]}", "--port=0")
    process.stdout.readline()
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in finish(process).err


def test_ctrl_c_lets_an_export_finish(catalogue):
    finished = threading.Event()

    def interrupt(_):
        running._exporting.acquire()  # An export has begun, and ends once the server says it waits.
        raise KeyboardInterrupt

    def finish_export(_):
        threading.Thread(target=lambda: (finished.set(), running._exporting.release())).start()

    with mock.patch("waitress.create_server"), mock.patch.object(server, "_listen"):
        running = server.Server(catalogue)
    with (
        mock.patch.object(server, "time", SimpleNamespace(sleep=interrupt)),
        mock.patch.object(server.log, "info", finish_export),
        mock.patch.object(running, "_load_model"),
        pytest.raises(KeyboardInterrupt),
    ):
        running.run()
    assert finished.is_set()


def test_a_taken_port_is_refused_if_it_was_asked_for_and_else_avoided(made, monkeypatch, tmp_path):
    assert "holds no catalogue" in refused("serve", f"--index={tmp_path}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} is taken" in refused("serve", f"--index={made[1]}", f"--port={port}")
        monkeypatch.setattr(server, "USUAL_PORT", port)
        with server._listen(None) as other:
            assert other.getsockname()[1] != port
