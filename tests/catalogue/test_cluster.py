"""`index --ray` on real Ray clusters, whose nodes are all on loopback."""

import contextlib
import ipaddress
import logging
import os
import shutil
import signal
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import psutil
import pytest
import ray

from capera_jax import Catalogue
from capera_jax.catalogue.cluster import driver, pool, worker
from capera_jax.catalogue.progress import Progress
from capera_jax.errors import InputError, RunStopped
from tests.support import ray_nodes
from tests.support.cards import RGB, everything_in, film, photograph, table
from tests.support.colour_models import colour_models
from tests.support.colour_search import fly, write_flights
from tests.support.commands import capera, finish, refused, start, succeed, wait_for
from tests.support.ray_nodes import calls, colour_workers, wait_until

# Rows are numbered in the order in which they arrive, so these name each by its content.
ROWS = (
    "SELECT digest, duration FROM footage",
    "SELECT * FROM copies",
    "SELECT * FROM unreadable",
    "SELECT digest, version, filmed, fixes, track FROM geotags",
    "SELECT name, value FROM settings WHERE name != 'rendered'",
    "SELECT * FROM moments",
    'SELECT analyses.digest, kind, model, question, start, "end", text, logprob, '
    "analysis = (SELECT shown FROM footage WHERE digest = analyses.digest) "
    "FROM results JOIN analyses ON analyses.id = analysis JOIN moments ON moments.id = moment",
)


def content(folder):
    """Every output's bytes, and every row of the catalogue without its number."""
    found = everything_in(folder)
    with contextlib.closing(sqlite3.connect(folder / "catalogue.sqlite")) as database:
        tables = [database.execute(query).fetchall() for query in ROWS]
    tables[5] = [row[1:] for row in tables[5]]
    return found | {"catalogue.sqlite": [sorted(rows, key=repr) for rows in tables]}


@pytest.fixture(scope="module", autouse=True)
def private():
    with ray_nodes.private_ray():
        yield


@pytest.fixture(scope="module")
def nodes(private):
    with contextlib.closing(ray_nodes.Nodes()) as started:
        yield started


@pytest.fixture
def notes(tmp_path):
    return tmp_path / "notes"


@pytest.fixture
def flights(tmp_path):
    return write_flights(tmp_path / "flights")


def write_archive(card):
    """Flights of many lengths, photos, a damaged file, and copies with and without a log."""
    colours = list(RGB)
    for number in range(8):
        fly(
            card / f"{number}.MP4", colours[number % 4], colours[number % 3 - 3], seconds=3 + number
        )
    for colour in colours:
        photograph(card / f"photos/{colour}.JPG", colour)
    (card / "backup").mkdir()
    for name in ("7.MP4", "2.MP4", "2.SRT"):
        shutil.copy(card / name, card / "backup")
    (card / "damaged.mp4").write_bytes(b"no video")
    return card


def test_a_node_that_joins_late_and_is_killed_leaves_the_same_catalogue(nodes, tmp_path, notes):
    card, killed = write_archive(tmp_path / "card"), tmp_path / "killed"
    with colour_models():
        undisturbed = capera("index", card, f"--output={tmp_path / 'undisturbed'}")

    def hold(call):
        """Each node finishes one share, and then stays in its second until the kill."""
        if sum(earlier["node"] == call["node"] for earlier in calls(notes)) > 1:
            wait_until(killed.exists)

    def on(node):
        return [call for call in calls(notes) if call["node"] == node.node_id]

    command = "index", card, f"--output={tmp_path / 'disturbed'}", f"--ray={nodes.address}"
    with colour_workers(notes, hold), ThreadPoolExecutor() as threads:
        running = threads.submit(capera, *command)
        try:
            wait_until(lambda: calls(notes) or running.done())
            node = nodes.add()
            wait_until(lambda: len(on(node)) > 1 or running.done())
            nodes.kill(node)
        finally:
            killed.touch()
    result, (stored, lost) = running.result(), on(node)
    assert (result.status, undisturbed.status) == (3, 3), result.err
    assert result.out == undisturbed.out.replace("undisturbed", "disturbed")
    assert "12 indexed, 2 recognised, 1 unreadable" in result.out
    assert content(tmp_path / "disturbed") == content(tmp_path / "undisturbed")
    analysed = [name for call in calls(notes) for name in call["files"]]
    assert analysed[0] == "7.MP4" and stored["files"] and lost["files"]
    assert sorted(analysed) == sorted([*set(analysed), *lost["files"]])
    assert result.err.count(" of 15 files, ") == 12
    assert {call["environment"]["JAX_PLATFORMS"] for call in calls(notes)} == {"cpu"}


def test_a_file_that_kills_its_worker_costs_no_other_file(nodes, flights, out, notes):
    def crash(call):
        if "DJI_0002.MP4" in call["files"]:
            os.kill(os.getpid(), signal.SIGKILL)

    with colour_workers(notes, crash), mock.patch.object(driver, "RESTARTS", 0):
        result = capera("index", flights, f"--output={out}", f"--ray={nodes.address}")
        assert result.status == 3 and "Files: 2 indexed, 1 unreadable." in result.out
        assert "DJI_0002.MP4: its worker crashed or ran out of memory" in result.err
        assert len(calls(notes)[0]["files"]) > 1
        with (
            mock.patch.object(driver, "MOST_LOST_IN_A_ROW", 1),
            pytest.raises(RunStopped, match="keep dying"),
        ):
            Catalogue(out).index(flights, ray=nodes.address)
    with colour_models():
        assert "Files: 1 indexed, 2 unchanged." in succeed("index", flights, f"--output={out}").out


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: ray_nodes.unmount("0002.MP4"), r"cannot read \S+0002.MP4"),
        (lambda: ray_nodes.unmount("0001.SRT"), r"0001.MP4, or has another file or flight log"),
    ],
)
def test_what_a_worker_cannot_see_is_not_recorded(nodes, flights, out, notes, fault, message):
    with colour_workers(notes, lambda _: fault()), pytest.raises(InputError, match=message):
        Catalogue(out).index(flights, ray=nodes.address)
    assert not any(content(out)["catalogue.sqlite"][:4])


def test_a_worker_with_other_code_is_refused(nodes, flights, out, notes):
    with colour_workers(notes), mock.patch.object(worker, "code_digest", return_value="older"):
        said = refused("index", flights, f"--output={out}", f"--ray={nodes.address}")
    assert f"{socket.gethostname()} has another version of capera_jax" in said
    assert not calls(notes)


def test_other_weights_stop_the_run_and_the_next_goes_on(nodes, flights, out, notes):
    film(flights / "long.mp4", "red", seconds=30)
    (flights / "long.srt").write_text(
        "1\n00:00:00,000 --> 00:00:01,000\n[latitude: 952.0] [longitude: 4.0]\n"
    )

    def load(call):
        ray_nodes.load_weights("first" if "long.mp4" in call["files"] else "second")

    with colour_workers(notes, load):
        said = refused("index", flights, f"--output={out}", f"--ray={nodes.address}")
    assert "has other weights for the SigLIP" in said
    assert "warning: " in said and "long.srt" in said  # A worker gave this warning.
    with colour_models():
        assert "Files: 3 indexed, 1 unchanged." in succeed("index", flights, f"--output={out}").out


def test_each_gpu_gets_a_worker_with_its_share_of_the_cores(nodes, flights, out, notes, caplog):
    """The GPUs are only declared to Ray. The caller's own connection is used, and left open."""
    film(flights / "long.mp4", "red", "blue", seconds=15)
    node, moments = nodes.add(num_gpus=2, num_cpus=2), []

    def meet(_):
        logging.getLogger("jax._src.xla_bridge").warning("Falling back to cpu.")
        wait_until(lambda: len(calls(notes)) > 1)

    def pause():
        """The driver must hear of a file's first moment before the worker goes on."""
        if moments:
            wait_until((notes / "reached").exists)
        moments.append(1)

    reached = mock.patch.object(Progress, "reached", lambda *_: (notes / "reached").touch())
    ray.init(nodes.address)
    try:
        with pytest.raises(InputError, match="connected to Ray already"):
            Catalogue(out).index(flights, ray="local")
        with (
            colour_workers(notes, meet, pause),
            reached,
            mock.patch.object(pool, "WATCH_SECONDS", 0.05),
        ):
            assert Catalogue(out).index(flights, ray="auto").sound == 4
        wait_until(lambda: ray.available_resources().get("GPU") == 2)
    finally:
        ray.shutdown()
        nodes.kill(node)
    assert {call["environment"]["CUDA_VISIBLE_DEVICES"] for call in calls(notes)} == {"0", "1"}
    assert {(call["cores"], call["environment"]["PJRT_NPROC"]) for call in calls(notes)} == {
        (1, "1")
    }
    assert {call["environment"]["JAX_PLATFORMS"] for call in calls(notes)} == {ray_nodes.PLATFORMS}
    assert caplog.messages.count(f"On {socket.gethostname()}: Falling back to cpu.") == 1


def test_an_address_with_no_cluster_is_named(flights, out):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        said = refused("index", flights, f"--output={out}", f"--ray={address}")
        assert f"Cannot join a Ray cluster at {address}: Connection refused." in said
        with colour_models():
            succeed("index", flights, f"--output={out}")
        assert "3 unchanged" in succeed("index", flights, f"--output={out}", f"--ray={address}").out


def test_a_port_of_something_else_is_given_up_after_one_try(flights, out, monkeypatch):
    for name in ("py_gcs_connect_timeout_s", "gcs_rpc_server_connect_timeout_s"):
        monkeypatch.setenv(f"RAY_{name}", "1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        said = finish(start("index", flights, f"--output={out}", f"--ray={address}"), 2).err
    assert f"Cannot join a Ray cluster at {address}" in said and "usually 6379" in said
    assert said.count("Failed to get cluster ID") == 1


def test_a_local_cluster_stays_on_loopback_and_resumes_with_real_models(made, toy, out):
    card, plain, _ = made
    command = "index", card, f"--output={out}", *toy[0], *toy[1], "--ray=local"

    def is_working(process):
        with contextlib.suppress(psutil.Error):
            return any("Worker" in one.name() for one in process.children(recursive=True))

    stopped = start(*command)
    main = psutil.Process(stopped.pid)
    wait_for(lambda: is_working(main), stopped)
    family = [main, *main.children(recursive=True)]
    listening = [
        c.laddr.ip for one in family for c in one.net_connections() if c.status == "LISTEN"
    ]
    hosts = [ipaddress.ip_address(ip.removeprefix("::ffff:")) for ip in listening]
    assert hosts and all(host.is_loopback for host in hosts)
    assert not any("dashboard.py" in word for one in family for word in one.cmdline())
    assert not any("jaxlib" in mapped.path for mapped in main.memory_maps())
    os.killpg(stopped.pid, signal.SIGINT)
    assert "Traceback" not in finish(stopped, 130).err
    wait_until(lambda: not any(one.is_running() and one.status() != "zombie" for one in family))

    assert "Files: 3 indexed." in finish(start(*command)).out
    rows = [
        row | {"logprob": pytest.approx(float(row["logprob"]), abs=1e-3)} for row in table(plain)
    ]
    assert [row | {"logprob": float(row["logprob"])} for row in table(out)] == rows
    assert content(out)["catalogue.sqlite"][:5] == content(plain)["catalogue.sqlite"][:5]
