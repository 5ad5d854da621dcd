"""Inference takes a few fixed shapes, and every device gets real rows, whatever the footage."""

import json
import os
import shutil
import subprocess
import sys
from unittest import mock

import jax
import numpy as np
import pytest
from jax.sharding import Mesh
from PIL import Image

import capera_jax
from capera_jax.catalogue import opening
from capera_jax.decoding.search import Search, SearchResult
from capera_jax.inference.predictor import Predictor
from capera_jax.inference.transcripts import transcript
from capera_jax.parallel.batching import clips_per_device, fixed_batches, window_sizes
from tests.support.accelerators import pretend
from tests.support.captioning_on_devices import compilations
from tests.support.cards import table, toy_flags
from tests.support.commands import CLIPS, ROOT, STORIES, capera, flags, succeed
from tests.support.footage import encode

RNG = np.random.default_rng(0)
FRAMES, CONTEXTS = "uint8[1, 16, 16, 3]", "float32[8, 32]"  # A row of the towers, and the search.


@pytest.mark.parametrize("shards", [1, 3, 4])
def test_any_count_of_rows_comes_back_in_order_from_two_shapes_dealt_evenly(shards):
    for count in range(70):
        batches = list(fixed_batches(np.arange(count)[:, None], (4, 16), shards))
        assert [rows[place, 0] for rows, places in batches for place in places] == [*range(count)]
        for rows, places in batches:
            assert len(rows) in (4 * shards, 16 * shards)
            on_each = np.bincount(np.array(places) * shards // len(rows), minlength=shards)
            assert np.ptp(on_each) <= 1
        assert sum(len(rows) for rows, _ in batches) < 2 * count + 4 * shards


def test_large_clips_go_one_at_a_time_on_a_cpu_and_many_on_an_accelerator():
    clips = [np.zeros((8, 224, 224, 3), np.uint8)] * 16
    assert [len(rows) for rows, _ in fixed_batches(clips, (4, 16), 1)] == [1] * 16
    with pretend("cuda"):
        assert [len(rows) for rows, _ in fixed_batches(clips, (4, 16), 1)] == [16]


@pytest.mark.parametrize("shards", [1, 3, 4, 6, 8])
def test_captions_search_has_two_sizes_and_its_later_batches_fill_every_device(shards):
    def find(search, variables, contexts, count):
        sizes.append(len(contexts))
        return SearchResult(np.zeros((len(contexts), 0, 0)), np.zeros((len(contexts), 0)), None)

    sizes, (first, later) = [], window_sizes(shards)
    mesh = Mesh(np.full((shards, 1, 1), jax.devices()[0]), ("data", "fsdp", "tensor"))
    predictor = Predictor(mock.Mock(), mock.Mock(), Search(0, 1), mesh, 32, None)
    predictor._find = find
    with pretend("tpu"), mock.patch("capera_jax.inference.predictor.put", lambda x, _: x):
        for count in range(1, later + 1):
            assert len(list(predictor.describe({}, np.zeros((count, 1))))) == count
        assert later >= min(clips_per_device()) * shards
    assert sizes == [first] * first + [later] * (later - first)


def scenery():
    """A picture like no other."""
    return np.array(Image.fromarray(RNG.integers(256, size=(3, 4, 3), dtype="u1")).resize((64, 36)))


def write_shots(path, count):
    path.write_bytes(encode([shot for _ in range(count) for shot in [scenery()] * 10], rate=5))


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return toy_flags(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def short_files(tmp_path_factory):
    """Each file has one event, so only batches that span files can occupy several devices."""
    folder = tmp_path_factory.mktemp("short")
    for number in range(6):
        write_shots(folder / f"{number}a.mp4", 1)
        Image.fromarray(scenery()).save(folder / f"{number}b.png")
    return folder


@pytest.fixture(scope="module")
def mixed_files(tmp_path_factory, short_files):
    folder = shutil.copytree(short_files, tmp_path_factory.mktemp("mixed") / "card")
    for count in range(2, 8):
        write_shots(folder / f"shots{count}.mp4", count)
    return folder


def load(toy):
    return capera_jax.load(overrides=dict(f.removeprefix("--config.").split("=") for f in toy[1]))


def on_four_devices(platform, *arguments):
    command = [
        sys.executable,
        "-m",
        "tests.support.captioning_on_devices",
        platform,
        *map(str, arguments),
    ]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    record = json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
    assert record["status"] == 0, record["err"]
    return record


def assert_same_rows(ours, theirs):
    for row, expected in zip(ours, theirs, strict=True):
        logprob = pytest.approx(float(expected["logprob"]), abs=1e-4)
        assert row | {"logprob": float(row["logprob"])} == expected | {"logprob": logprob}


def assert_even(rows_on_each_device):
    assert min(rows_on_each_device) >= max(rows_on_each_device) / 2 > 0


@pytest.fixture(scope="module")
def alone(mixed_files, toy):
    """The rows of each file, captioned by itself on one CPU."""
    captioner = load(toy)
    captions = [one for path in sorted(mixed_files.iterdir()) for one in captioner.caption(path)]
    assert len({one.caption for one in captions}) > 5  # Or a mix-up of rows would not show.
    return [json.loads(line) for line in transcript(captions, "jsonl")]


@pytest.mark.parametrize("platform", ["cpu", "tpu"])
def test_four_devices_share_a_folder_and_compile_each_model_at_most_twice(
    platform, mixed_files, toy, alone
):
    record = on_four_devices(platform, "caption", mixed_files, "--format=jsonl", *toy[1])
    assert_same_rows([json.loads(line) for line in record["out"].splitlines()], alone)
    assert record["compiled"]["frozen_backbone"] and record["compiled"]["beam_search"]
    assert max(record["compiled"].values()) <= 2, record["compiled"]
    assert_even(record["rows"][FRAMES])
    assert_even(record["rows"][CONTEXTS])


TRAINED = {
    "fine-tuned": ("timesformer", CLIPS | {"encoder.frozen": False}),
    "dnc": ("dnc", STORIES),
}


@pytest.mark.parametrize("kind", TRAINED)
def test_four_devices_share_a_trained_models_backbone(kind, mixed_files, tmp_path):
    (config, fields), run = TRAINED[kind], tmp_path / "run"
    fields = fields | {"dtype": "float32", "train.score_test": False}
    succeed(f"--config={config}", f"--workdir={run}", *flags(fields | {"cache_dir": tmp_path}))
    command = ["caption", f"--model={run}", mixed_files, "--window=3", "--format=json"]
    record = on_four_devices("tpu", *command)
    assert_same_rows(json.loads(record["out"]), json.loads(succeed(*command).out))
    assert max(record["compiled"][name] for name in ("apply", "beam_search")) <= 2
    assert record["compiled"].get("frozen_backbone", 0) <= 2
    assert all(record["rows"]["uint8[2, 32, 32, 3]"]), record["rows"]


def embeddings(folder):
    with opening.for_reading(folder) as catalogue:
        ids, _ = catalogue.search_index.shortlist_vectors()
        return np.concatenate(
            [catalogue.search_index.embeddings(id)[1].frames for id in ids.tolist()]
        )


@pytest.fixture(scope="module")
def catalogued(short_files, toy, tmp_path_factory):
    """The catalogue that one CPU makes."""
    folder = tmp_path_factory.mktemp("catalogue")
    succeed("index", short_files, f"--output={folder}", *toy[0], *toy[1])
    return folder


def test_four_devices_share_the_short_files_of_a_catalogue(short_files, toy, catalogued, tmp_path):
    command = ["index", short_files, f"--output={tmp_path}", *toy[0], *toy[1]]
    record = on_four_devices("tpu", *command)
    assert_same_rows(table(tmp_path), table(catalogued))
    np.testing.assert_allclose(embeddings(tmp_path), embeddings(catalogued), atol=2e-3)
    assert record["compiled"]["frozen_backbone"] == 2  # The captioner's tower, and the embedder.
    assert_even(record["rows"][FRAMES])
    assert_even(record["rows"][CONTEXTS])


def test_files_that_are_indexed_together_keep_their_own_answers_copies_and_errors(
    short_files, toy, tmp_path
):
    card = shutil.copytree(short_files, tmp_path / "card")
    shutil.copy(card / "2a.mp4", card / "2copy.mp4")
    write_shots(card / "3shots.mp4", 3)

    def index_and_ask(folder):
        command = ["index", card, f"--output={folder}", *toy[0], *toy[1]]
        (card / "4cut.mp4").write_bytes((card / "2a.mp4").read_bytes()[:600])
        first = capera(*command)
        (card / "4cut.mp4").unlink()
        assert first.status == 3 and first.err.count("4cut.mp4: cut off") == 1
        assert "13 indexed, 1 recognised, 1 unreadable" in first.out
        succeed(*command, "--config.vlm.prompt=Why?")
        return table(folder)

    with mock.patch("capera_jax.inference.caption_reader.window_sizes", return_value=(1, 1)):
        expected = index_and_ask(tmp_path / "alone")
    assert all(row["answer: Why?"] for row in expected)
    with pretend("tpu"):
        rows = index_and_ask(tmp_path / "together")
    assert_same_rows(rows, expected)


def test_one_accelerator_compiles_nothing_and_sends_no_weights_for_a_new_count_of_events(toy):
    video = RNG.integers(256, size=(40, 16, 16, 3), dtype=np.uint8)

    def caption(count):
        return captioner.caption(video, fps=2, segments=[(i, i + 1) for i in range(count)])

    with pretend("tpu"):
        captioner = load(toy)
        longest = caption(20)
        with (
            compilations() as compiled,
            jax.transfer_guard("disallow"),
            mock.patch.object(jax, "device_put", wraps=jax.device_put) as sent,
        ):
            for count in range(1, 20):
                assert [one.caption for one in caption(count)] == [
                    one.caption for one in longest[:count]
                ]
    assert not compiled
    row_shapes = {call.args[0].shape[1:] for call in sent.call_args_list}
    assert row_shapes == {(1, 16, 16, 3), (8, 32), (192,), (1,), ()}  # The last three are prompts.


def test_a_prompt_in_a_call_gives_what_the_same_prompt_in_the_config_gives(toy):
    photo, captioner = scenery(), load(toy)
    [plain], [asked] = captioner.caption(photo), captioner.caption(photo, prompt="Why?")
    seeing, speaking = toy
    [expected] = load((seeing, [*speaking, "--config.vlm.prompt=Why?"])).caption(photo)
    assert asked.caption == expected.caption and asked.logprob != plain.logprob
    assert asked.logprob == pytest.approx(expected.logprob, abs=1e-4)
    assert captioner.caption(photo) == [plain]
