"""The `search` command, on toy models with random weights."""

import json
import os
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from capera_jax.catalogue import opening
from capera_jax.catalogue.embedder_choice import embedder_of
from capera_jax.media.video import Video
from capera_jax.storage import files
from tests.support.cards import (
    PHOTO,
    everything_in,
    features,
)
from tests.support.commands import capera, refused, searched_rows, succeed
from tests.weights import fake_hub


def test_search_ranks_by_the_embeddings_and_gives_a_caption_row(made):
    card, out, _ = made
    rows = searched_rows(out, "--top=2", "red", "blue")
    assert [(row["query"], row["rank"]) for row in rows] == [
        (q, n) for q in ("red", "blue") for n in (1, 2)
    ]
    assert rows[0]["score"] >= rows[1]["score"]
    [photo] = [row for row in searched_rows(out, "red") if row["file"] == str(card / PHOTO)]
    point = features(out, "Point")[-1]["properties"]
    del point["filmed"]
    assert photo.items() > (point | {"file": str(card / PHOTO)}).items()
    with opening.for_reading(out) as catalogue, Video(card / PHOTO) as video:
        embedder = embedder_of(catalogue, None)
        [seen] = embedder.frames(video.frames([0], embedder.size, embedder.resample))
    assert photo["score"] == pytest.approx(np.dot(seen, embedder.text("red")), abs=2e-3)
    text = succeed("search", f"--index={out}", "red").out
    assert text.startswith("red\n") and f"{card / PHOTO} at -33.86000, 151.21000: " in text


@pytest.mark.parametrize("confident", [True, False])
def test_search_says_plainly_when_nothing_is_confident(made, confident):
    with mock.patch("capera_jax.catalogue.matching.is_confident", return_value=confident):
        text = succeed("search", f"--index={made[1]}", "red").out
        jsonl = succeed("search", f"--index={made[1]}", "--format=jsonl", "red")
    rows = [*map(json.loads, jsonl.out.splitlines())]
    assert {row["confident"] for row in rows} == {confident}
    assert sorted(row["id"] for row in rows) == [1, 2, 3, 4] and "best at 0:03" in text
    assert text.count("(not confident") == (0 if confident else 4)
    assert ('No confident match for "red"' in text) == ("No confident" in jsonl.err) != confident


def test_search_filters_on_the_log_and_counts_what_it_lacks(made):
    def searched(*flags):
        return capera("search", f"--index={made[1]}", "--format=jsonl", *flags, "red")

    low = searched("--height=,5", "--nomoving")
    assert sorted(json.loads(line)["start"] for line in low.out.splitlines()) == [0, 2]
    assert "leaves out 2 moments with no measured motion or no height" in low.err
    high = searched("--height=6,")
    assert (high.status, high.out) == (0, "") and "No moment passes the filter" in high.err
    for flag in ("--height=5", "--speed=9,1", "--speed=nan,", "--height=a,b", "--camera=north"):
        refused = searched(flag)
        assert refused.status == 2 and f"{flag.partition('=')[0]} takes" in refused.err


def test_a_hub_embedder_is_pinned_and_the_first_search_needs_no_network(
    card, out, toy, monkeypatch, tmp_path
):
    published = everything_in(Path(toy[0][0].partition("=")[2]))
    with fake_hub.serving(monkeypatch, tmp_path) as hub:
        hub.push("a/siglip", published)
        succeed("index", card / PHOTO, f"--output={out}", "--nocaptions", "--embedder=a/siglip")
        hub.requests.clear()
        hits = searched_rows(out, "red")
        assert not hub.requests
        hub.push("a/siglip", published | {"model.safetensors": b"other weights"})
        hub.new_machine()
        assert searched_rows(out, "red") == hits


def test_search_explains_what_it_cannot_do(made, toy, tmp_path):
    index = f"--index={made[1]}"
    assert "Say what to look for" in refused("search", index)
    assert "query is empty" in refused("search", index, " ")
    assert "over the limit of 4 tokens" in refused("search", index, "red", "a b c d e f")
    assert "holds no catalogue" in refused("search", f"--index={tmp_path}", "red")
    assert not files.names(tmp_path)
    moved = shutil.copytree(toy[0][0].partition("=")[2], tmp_path / "siglip")
    assert searched_rows(made[1], f"--embedder={moved}", "red") == searched_rows(made[1], "red")
    with (moved / "model.safetensors").open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    assert "not the SigLIP that made" in refused("search", index, f"--embedder={moved}", "red")
