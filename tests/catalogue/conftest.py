"""Toy models, a card and its catalogue."""

import pytest

from tests.support.cards import (
    everything_in,
    toy_flags,
    write_card,
)
from tests.support.commands import succeed


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return toy_flags(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def made(tmp_path_factory, toy):
    """A card and its catalogue, with captions. No test changes them."""
    home = tmp_path_factory.mktemp("made")
    card = write_card(home / "card")
    before = everything_in(card), [path.stat().st_mtime_ns for path in (card, *card.rglob("*"))]
    result = succeed("index", card, f"--output={home / 'out'}", *toy[0], *toy[1])
    assert before == (everything_in(card), [p.stat().st_mtime_ns for p in (card, *card.rglob("*"))])
    return card, home / "out", result


@pytest.fixture
def card(tmp_path):
    return write_card(tmp_path / "card")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"
