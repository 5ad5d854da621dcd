"""The video-language family, on a tiny SmolVLM2 with random weights."""

import json
import shutil
from unittest import mock

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

import capera_jax
from capera_jax import InputError
from capera_jax.config.settings import INSTRUCTION
from capera_jax.inference.caption_reader import CaptionReader, CaptionSample
from capera_jax.inference.opening import open_model
from capera_jax.models.language_model import Timing
from capera_jax.models.smolvlm.architecture import SmolVlmLanguage
from capera_jax.nn.quantisation import int8_matmul
from tests.support.accelerators import pretend
from tests.support.commands import (
    assert_identical,
    cached,
    capera,
    flags,
    logged,
    parameters,
    read,
    refused,
    render,
    succeed,
)
from tests.support.siglip_files import COLOURS, write_photos
from tests.support.smolvlm_files import write_smolvlm

TRAINING = {"train.steps": 60, "train.batch_size": 4, "train.shapes": 1, "train.log_every": 1}
TRAINING |= {"train.learning_rate": 1e-2, "train.schedule": "constant", "vlm.lora_rank": 8}
FIELDS = [f"a {colour} field" for colour in COLOURS]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vlm")
    write_smolvlm(folder / "weights")
    write_photos(folder / "photos")
    return folder


@pytest.fixture(scope="module")
def toy(home):
    fields = {"encoder.weights": home / "weights", "cache_dir": home / "cache"}
    return fields | {"decode.max_length": 18, "dtype": "float32"}


@pytest.fixture(scope="module")
def with_data(home, toy):
    return toy | {"data.source": home / "photos"}


@pytest.fixture(scope="module")
def photos(home):
    return [home / f"photos/test-{colour}.png" for colour in COLOURS]


@pytest.fixture(scope="module")
def tuned(home, with_data):
    capera_jax.train("uavic", home / "tuned", overrides=with_data | TRAINING)
    return home / "tuned"


def texts(model, paths, **overrides):
    return [c.caption for c in capera_jax.load(model, overrides=overrides).caption(paths)]


def spelled_prompt(model, overrides):
    replies = open_model(model, overrides).vocabulary
    return replies.tokenizer.decode([*replies.prompt, replies.start], skip_special_tokens=False)


def test_with_no_model_named_it_captions_untrained_and_writes_nothing(toy, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "smolvlm_500m").mkdir()  # A folder of this name is not what is meant.
    video = render(tmp_path / "a.mp4", "red")
    [row] = map(
        json.loads, succeed("caption", video, "--format=jsonl", *flags(toy)).out.splitlines()
    )
    assert [row["caption"]] == texts("smolvlm", video, **toy) == texts(None, video, **toy)
    asked = succeed("caption", video, "--format=jsonl", "--prompt=Why red?", *flags(toy))
    question = toy | {"vlm.prompt": "Why red?"}
    assert [json.loads(asked.out)["caption"]] == texts(None, video, **question) != [row["caption"]]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.mp4", "smolvlm_500m"]


@pytest.mark.parametrize(
    ("instructions", "version", "given", "used"),
    [
        (["avx2", "bf16"], (0, 12, 2), {}, "int8"),
        (["avx2", "bf16"], (0, 10, 1), {}, "bfloat16"),
        (["avx2"], (0, 10, 1), {}, "float32"),
        ([], (0, 12, 2), {}, "float32"),
        (["avx2"], (0, 12, 2), {"dtype": "bfloat16"}, "bfloat16"),
    ],
)
def test_untrained_it_takes_this_cpus_fastest_type(toy, instructions, version, given, used):
    fields = {name: value for name, value in toy.items() if name != "dtype"}
    with (
        mock.patch("capera_jax.nn.precision.cpu_has", instructions.__contains__),
        mock.patch("jax.__version_info__", version),
    ):
        assert open_model("smolvlm", fields | given).settings.dtype == used


def test_an_untrained_export_takes_the_faster_float_of_the_cpu_that_opens_it(toy, tmp_path):
    fields = {name: value for name, value in toy.items() if name != "dtype"}
    capera_jax.export("smolvlm", tmp_path / "plain", overrides=fields)
    for instructions, used in [(["avx2"], "float32"), (["avx2", "bf16"], "bfloat16")]:
        with mock.patch("capera_jax.nn.precision.cpu_has", instructions.__contains__):
            assert open_model(tmp_path / "plain").settings.dtype == used


def test_only_an_untrained_models_own_instruction_has_its_reply_begun(toy, tuned):
    end = "<end_of_utterance>\nAssistant:"
    assert spelled_prompt("smolvlm", toy).endswith(f"{INSTRUCTION}{end} {SmolVlmLanguage.opening}")
    assert spelled_prompt("smolvlm", toy | {"vlm.prompt": "Smoke?"}).endswith(f"Smoke?{end}")
    assert spelled_prompt(tuned, {}).endswith(f"{INSTRUCTION}{end}")
    assert open_model("smolvlm", toy).search.stops
    assert not open_model(tuned).search.stops


def test_another_prompt_compiles_nothing_and_is_answered_as_if_it_were_the_configs(toy):
    contexts = np.random.default_rng(0).standard_normal((2, 8, 32), np.float32)
    loaded = open_model("smolvlm", toy)
    reader = CaptionReader(loaded, loaded.restore()[1])

    def answers(reader):
        samples = [CaptionSample(context, False, Timing.even(2)) for context in contexts]
        return [best for [best] in reader.describe(samples, contexts)]

    captions = answers(reader)
    with jax.no_tracing():
        asked = {q: answers(reader.asked(q)) for q in ("Smoke?", "Is it red?")}
        assert answers(reader.asked(INSTRUCTION)) == captions
    assert len({found[0].logprob for found in (captions, *asked.values())}) == 3

    long = "Is there smoke? " * 8 + "Say."
    asked[long] = answers(reader.asked(long))
    for question in ("Smoke?", long):
        fresh = open_model("smolvlm", toy | {"vlm.prompt": question})
        expected = fresh.predictor.describe(fresh.restore()[1], contexts)
        for ours, [theirs] in zip(asked[question], expected, strict=True):
            assert ours[:2] == (theirs.text, pytest.approx(theirs.logprob, abs=1e-4))


@pytest.mark.parametrize(
    ("prompt", "message"),
    [(" ", "some text"), (3, "some text"), ("caf\udce9", "UTF-8"), ("why " * 200, "Shorten")],
    ids=["empty", "number", "bytes", "long"],
)
def test_a_prompt_that_cannot_be_asked_is_refused(toy, prompt, message):
    loaded = open_model("smolvlm", toy)
    with pytest.raises(InputError, match=message):
        loaded.replies_to(prompt)


def test_markers_in_a_prompt_or_a_caption_are_only_text(toy):
    text = "<image> or <end_of_utterance>, {0} é?"
    replies = open_model("smolvlm", toy | {"vlm.prompt": text, "data.frames": 3}).vocabulary
    assert (replies.prompt.count(replies.image), replies.prompt.count(replies.end)) == (3 * 4, 1)
    ids = replies.encode([text])[text]
    assert (ids.count(replies.end), replies.decode(ids[1:])) == (1, text)


def test_adapters_learn_the_photos_and_a_checkpoint_holds_nothing_else(tuned, toy, photos, home):
    assert texts(tuned, photos) == FIELDS
    scores = read(tuned / "scores/test.json")
    assert scores["settings"]["prompt"] == INSTRUCTION
    assert scores["loss"] == pytest.approx(logged(tuned)[-1], abs=0.05)  # The photos are the same.
    untrained = open_model("smolvlm", toy).restore()[1]
    assert_identical(parameters(tuned)["frozen"], jax.device_get(untrained["frozen"]))
    stored = "".join(path.read_text() for path in tuned.glob("checkpoints/*/*/_METADATA"))
    assert "q_proj_lora_A" in stored
    assert "kernel" not in stored
    assert not list(tuned.glob("*.safetensors"))
    assert len(cached(home / "cache")) == len(COLOURS)  # The test photos are the training ones.


def test_a_resumed_run_is_the_uninterrupted_one(tuned, with_data, tmp_path):
    capera_jax.train("uavic", tmp_path, overrides=with_data | TRAINING | {"train.steps": 7})
    capera_jax.train("uavic", tmp_path, overrides=with_data | TRAINING)
    assert_identical(parameters(tmp_path), parameters(tuned))


def test_an_export_needs_no_other_file(toy, photos, home, tmp_path):
    weights = shutil.copytree(home / "weights", tmp_path / "weights")
    moved, with_photos = toy | {"encoder.weights": weights}, {"data.source": home / "photos"}
    capera_jax.train("uavic", tmp_path / "run", overrides=moved | with_photos | TRAINING)
    capera_jax.export(tmp_path / "run", tmp_path / "tuned")
    assert capera_jax.export("smolvlm", tmp_path / "plain", overrides=moved) == 0
    shutil.rmtree(weights)
    assert texts(tmp_path / "tuned", photos) == FIELDS
    assert texts(tmp_path / "plain", photos) == texts("smolvlm", photos, **toy)
    frozen = load_file(tmp_path / "tuned/frozen.safetensors")
    assert {array.dtype.name for array in frozen.values()} == {"bfloat16"}
    assert read(tmp_path / "tuned/adapter_config.json")["r"] == 8
    assert not list(tmp_path.glob("plain/adapter*"))

    assert not any(str(tmp_path).encode() in path.read_bytes() for path in tmp_path.glob("tuned/*"))

    capera_jax.export(tmp_path / "tuned", tmp_path / "again")
    assert texts(tmp_path / "again", photos) == FIELDS
    (tmp_path / "tuned/frozen.safetensors").write_bytes(b"cut")
    assert "damaged" in refused("caption", f"--model={tmp_path / 'tuned'}", photos[0])


def test_in_int8_a_tuned_model_and_its_export_keep_their_captions(tuned, photos, tmp_path):
    _, variables = open_model(tuned, {"dtype": "int8"}).restore()
    llama = variables["frozen"]["decoder"]["llama"]
    assert llama["layers"]["up_proj_kernel"].values.dtype == np.int8
    assert texts(tuned, photos, dtype="int8") == FIELDS

    capera_jax.export(tuned, tmp_path / "export", overrides={"dtype": "int8"})
    assert texts(tmp_path / "export", photos) == FIELDS
    for name in ("frozen", "backbone"):
        stored = load_file(tmp_path / f"export/{name}.safetensors")
        assert "int8" not in {array.dtype.name for array in stored.values()}


def test_adapters_learn_through_a_language_model_that_is_not_quantised(with_data, tmp_path):
    brief = TRAINING | {"train.steps": 2, "dtype": "int8"}
    with mock.patch("capera_jax.nn.linear.int8_matmul", wraps=int8_matmul) as spy:
        capera_jax.train("uavic", tmp_path, overrides=with_data | brief)
    assert {call.args[-1] for call in spy.call_args_list} == {False}  # These are the tower's.


def test_a_second_start_converts_no_weights(toy, photos):
    first = texts("smolvlm", photos[0], **toy)
    with mock.patch("capera_jax.weights.tensors.Tensors.take", side_effect=AssertionError):
        assert texts("smolvlm", photos[0], **toy) == first


@pytest.mark.parametrize(("prompt", "encoded"), [(None, 1), ("What is this?", 2)])
def test_frames_that_look_alike_are_encoded_once_for_a_caption(toy, prompt, encoded):
    scene = np.random.default_rng(0).integers(0, 200, (32, 32, 3), np.uint8)
    brightening = scene + np.arange(60, dtype=np.uint8)[:, None, None, None] // 10
    contexts = CaptionReader.contexts
    with mock.patch.object(CaptionReader, "contexts", autospec=True, side_effect=contexts) as spy:
        capera_jax.load(overrides=toy).caption(brightening, prompt=prompt)
    [sample] = spy.call_args.args[1]
    assert len(np.unique(sample.array, axis=0)) == encoded


def test_other_weights_are_refused_under_an_adapter(tuned, with_data, photos, tmp_path):
    other = {"encoder.weights": write_smolvlm(tmp_path / "other", seed=1)}
    with pytest.raises(InputError, match="not the weights that this model was trained on"):
        texts(tuned, photos, **other)
    start = with_data | TRAINING | {"train.start_from": tuned, "train.steps": 1}
    with pytest.raises(InputError, match="it adapts other encoder"):
        capera_jax.train("uavic", tmp_path / "a", overrides=start | other)
    capera_jax.train("uavic", tmp_path / "b", overrides=start)
    assert logged(tmp_path / "b")[0] < logged(tuned)[0] / 10


def test_all_weights_can_be_trained_from_where_an_adapter_starts(
    tuned, with_data, photos, tmp_path
):
    whole = {"vlm.lora_rank": 0, "encoder.frozen": False, "train.backbone_learning_rate": 1e-3}
    capera_jax.train("uavic", tmp_path / "run", overrides=with_data | TRAINING | whole)
    assert logged(tmp_path / "run")[0] == pytest.approx(logged(tuned)[0], rel=1e-4)
    assert parameters(tmp_path / "run").keys() == {"params", "constants", "prompt"}
    capera_jax.export(tmp_path / "run", tmp_path / "model")
    assert texts(tmp_path / "model", photos) == FIELDS


def test_it_trains_on_several_frames_in_bfloat16_and_then_self_critically(with_data, tmp_path):
    fields = {"data.frames": 2, "dtype": "bfloat16", "train.steps": 8, "self_critical.steps": 1}
    fields |= {"train.accumulate": 2, "cache_dir": tmp_path / "cache"}
    capera_jax.train("uavic", tmp_path / "run", overrides=with_data | TRAINING | fields)
    losses = logged(tmp_path / "run")
    assert losses[7] < losses[0] - 0.5
    assert len(logged(tmp_path / "run", "reward")) == 1


def test_an_untrained_model_is_evaluated_by_its_configs_name(
    toy, with_data, photos, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    assert "step 0" in succeed("evaluate", "--model=uavic", *flags(with_data)).out
    [file] = tmp_path.glob("runs/uavic_untrained/evaluations/*/predictions/test.json")
    assert sorted(row["caption"] for row in read(file)) == sorted(texts("uavic", photos, **toy))


@pytest.mark.parametrize("shown", [[0, 1, 2], [1, 1, 1]], ids=["video", "photo"])
def test_frames_taken_apart_have_the_features_of_an_accelerators_batch(toy, shown):
    frozen = open_model("smolvlm", toy).family.components.frozen
    clips = np.random.default_rng(0).integers(0, 256, (2, 3, 16, 16, 3), np.uint8)[:, shown]
    with pretend("tpu"):
        batched = list(frozen(clips))
    np.testing.assert_allclose(list(frozen(clips)), batched, atol=1e-5)


def test_a_checkpoint_in_shards_is_the_same_model(toy, photos, tmp_path):
    sharded = toy | {"encoder.weights": write_smolvlm(tmp_path / "shards", shards=3)}
    assert texts("smolvlm", photos, **sharded) == texts("smolvlm", photos, **toy)
    (tmp_path / "shards/model-1.safetensors").unlink()
    assert "model-1.safetensors" in refused("caption", photos[0], *flags(sharded))


def test_files_share_a_batch_and_a_bad_one_keeps_its_place(tuned, photos, tmp_path):
    (bad := tmp_path / "bad.png").write_text("not a photo")
    paths, captioner, seen = [*photos[:2], bad, *photos[2:]] * 3, capera_jax.load(tuned), []
    for caption in captioner.stream(paths, on_error=lambda error: seen.append("error")):
        seen.append(caption.caption)
    assert [text for text in seen if text != "error"][:4] == FIELDS
    assert seen.index("error") == 2
    assert capera("caption", f"--model={tuned}", *paths).status == 3
    np.testing.assert_array_equal(captioner.features(photos).shape, (4, 4, 32))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--prompt= "], "vlm.prompt"),
        (["--prompt=caf\udce9"], "vlm.prompt"),
        (["--prompt=" + "why " * 200], "Shorten the prompt"),
        (["--model=demo"], "must be trained first"),
        (["--config.data.frames=65"], "at most 64 frames"),
        (["--config.decoder.layers=2"], "Take out decoder.layers"),
        (["--config.decode.consensus=4"], "not fine-tuned"),
        (["--config.encoder.weights=random"], "pretrained"),
        (["--config.encoder.name=siglip"], "Set encoder.name=smolvlm"),
    ],
)
def test_what_cannot_work_is_refused(toy, photos, arguments, message):
    assert message in refused("caption", photos[0], *flags(toy), *arguments)


def test_a_missing_file_is_refused_before_any_download():
    assert "nowhere.mp4: No such file" in refused("caption", "nowhere.mp4")


def test_as_it_comes_it_finds_the_cuts_unless_a_window_is_asked_for(toy):
    scenes = np.random.default_rng(0).integers(0, 256, (2, 4, 4, 3), np.uint8)
    frames = scenes.repeat([30, 60], axis=0)
    assert [c.end for c in capera_jax.load(overrides=toy).caption(frames)] == [1, 3]
    assert [c.end for c in capera_jax.load(overrides=toy).caption(frames, window=5)] == [3]
    windowed = capera_jax.load(overrides=toy | {"decode.window": 5})
    assert [c.end for c in windowed.caption(frames)] == [3]


def test_adapters_take_no_part_in_a_yes_or_no_answer(toy, tuned):
    photo = np.random.default_rng(0).integers(60, 120, (16, 16, 3), np.uint8)
    alone, prompts = {"vlm.siglip": ""}, ["Is there smoke?", "Why?"]
    (answer, reply), (tuned_answer, tuned_reply) = (
        capera_jax.load(model, overrides=fields).caption(photo, prompt=prompts)
        for model, fields in (("smolvlm", toy | alone), (tuned, alone))
    )
    assert answer.probability != 0.5
    assert tuned_answer.probability == pytest.approx(answer.probability, abs=2e-3)
    assert tuned_reply.caption != reply.caption
