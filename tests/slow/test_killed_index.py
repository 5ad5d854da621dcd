"""`index` in processes of its own: killed at any moment, or run twice at once."""

import random
import time

import pytest

from tests.support.cards import RGB, everything_in, film, toy_flags, write_card
from tests.support.commands import finish, wait_for
from tests.support.forks import Fork

FILES = 24


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    """Gives the command line for an output folder."""
    home = tmp_path_factory.mktemp("killed")
    card, (seeing, speaking), colours = write_card(home / "card"), toy_flags(home), list(RGB)
    for number in range(FILES):
        film(card / f"{number:02}.mp4", colours[number % 4], seconds=1 + number // 4)
    return lambda out: ["index", card, f"--output={out}", *seeing, *speaking]


@pytest.fixture(scope="module")
def undisturbed(command, tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    finish(Fork(*command(out)))
    return everything_in(out)


def test_killed_at_random_moments_it_ends_with_the_same_catalogue(command, undisturbed, tmp_path):
    chance, out = random.Random(0), tmp_path
    journal = out / "catalogue.sqlite-journal"

    def lines(process):
        return process.stderr.seek(0) or process.stderr.read().count(" files, ")

    def kill_when(condition, delay=0.0):
        process = Fork(*command(out))
        while process.poll() is None and not condition(process):  # On a busy machine it may end.
            time.sleep(0.0002)
        time.sleep(delay)
        process.kill()
        process.communicate(60)

    kill_when(lambda _: (out / "catalogue.sqlite").exists())
    kill_when(lambda process: lines(process) > (0 if journal.exists() else 4))
    for _ in range(3):
        kill_when(lines, delay=chance.uniform(0, 0.1))
    kill_when(lambda _: (out / "captions.geojson").exists())
    said = finish(Fork(*command(out))).out
    assert f"Files: {FILES + 3} unchanged." in said
    assert everything_in(out) == undisturbed


def test_a_kill_loses_no_file_that_was_finished(command, tmp_path):
    process = Fork(*command(tmp_path))
    wait_for(lambda: "03.mp4" in process.stderr.read(), process, pause=0.001)
    process.kill()
    process.communicate(60)
    again = finish(Fork(*command(tmp_path))).err
    assert not any(f"{number:02}.mp4" in again for number in range(4))


def test_two_runs_at_once_leave_the_same_catalogue(command, undisturbed, tmp_path):
    runs = [Fork(*command(tmp_path)) for _ in range(2)]
    messages = [run.communicate(600)[1] for run in runs]
    assert sorted(run.returncode for run in runs) == [0, 2]
    assert "Another run is using" in "".join(messages)
    assert everything_in(tmp_path) == undisturbed
