"""The rules of answering are tested on stated evidence, and the whole on toy models."""

import csv
import io
import json
from unittest import mock

import jax
import numpy as np
import pytest
from PIL import Image
from scipy.special import expit
from scipy.stats import zmap

import capera_jax
from capera_jax.config.migration import migrate
from capera_jax.inference.answers import reader
from capera_jax.inference.answers.evidence import BOTH, LANGUAGE_ALONE, EncodedEvent, Evidence
from capera_jax.inference.answers.questions import understand
from capera_jax.inference.answers.verdicts import AERIAL, THERMAL, Answers, SeenEvent, verdict
from capera_jax.inference.caption_reader import CaptionReader
from capera_jax.inference.embedder import Embedder
from capera_jax.inference.presence import Presence
from capera_jax.inference.reference_phrases import REFERENCE_PHRASES
from capera_jax.media.motion.records import Motion, Mover
from capera_jax.models.siglip.model import Siglip, SiglipRegions
from capera_jax.storage.cache import Cache
from tests.support.commands import flags, succeed
from tests.support.moving_scenes import FPS, HEIGHT, WIDTH, film
from tests.support.siglip_files import write_siglip
from tests.support.smolvlm_files import write_smolvlm

THERE, ABSENT = Evidence(4.0, 5.0), Evidence(-4.0, -1.0)
NOISE = np.random.default_rng(0).integers(0, 60, (16, 16, 3), np.uint8)
PHOTO = NOISE + np.uint8([60, 80, 50])
GREY = (4 * NOISE[..., :1]).repeat(3, axis=-1)
IRON = NOISE + np.uint8([190, 0, 100])
NIGHT = NOISE // 4
NIGHT[:2, :2] = (255, 160, 90)
QUESTION = "Is there red?"


class StatedModel:
    """Sees the given things in every event and close-up, and nothing else."""

    def __init__(self, things):
        self.things = things

    def evidence(self, events, thing, question=""):
        return [self.things.get(thing, ABSENT)] * len(events)

    def score(self, regions, thing):
        return float(regions.max())


def answer(prompt, *things, frame=PHOTO, motion=None, close_ups=None, evidence=THERE, frozen=False):
    event = SeenEvent(frame[None], EncodedEvent(None, None), close_ups, motion, frozen)
    answers = Answers(StatedModel(dict.fromkeys(things, evidence)), [event])
    [probability] = answers.probabilities(understand(prompt))
    return verdict(probability).text


def test_things_are_joined_and_negated_as_the_question_says():
    assert answer("Is there smoke?", "smoke") == "Yes."
    assert answer("Is there smoke?", "fire") == "No."
    assert answer("Is there no smoke?", "smoke") == "No."
    assert answer("Is there smoke or fire?", "fire") == "Yes."
    assert answer("Is there smoke and fire?", "fire") == "No."
    assert answer("Is there neither smoke nor fire?", "fire") == "No."
    assert answer("Is there smoke but no fire?", "smoke") == "Unsure."
    assert answer("Are there more than two cars?", "more than two cars") == "Unsure."


def test_siglip_alone_cannot_confirm_a_statement():
    only_siglip = Evidence(-1.0, 6.0)
    assert answer("Is there a road?", "a road", evidence=only_siglip) == "Yes."
    assert answer("Is the road flooded?", "the road flooded", evidence=only_siglip) == "No."


@pytest.mark.parametrize("frame", [GREY, NOISE // 3, np.full_like(PHOTO, (90, 120, 60))])
@pytest.mark.parametrize("seen", [[], ["smoke"]])
def test_a_grey_black_or_featureless_frame_gets_no_answer(frame, seen):
    assert answer("Is there smoke?", *seen, frame=frame) == "Unsure."


def test_a_vivid_frame_gets_no_answer_only_if_it_looks_thermal():
    assert answer("Is there a dog?", THERMAL, frame=IRON) == "Unsure."
    assert answer("Is there a dog?", frame=IRON) == "No."
    assert answer("Is there a dog?", THERMAL) == "No."


def test_the_dark_rules_nothing_out_but_may_show_a_fire():
    assert answer("Is there a dog?", frame=NIGHT) == "Unsure."
    assert answer("Is there fire?", "fire", frame=NIGHT) == "Yes."


def test_people_are_never_ruled_out_from_the_air():
    assert answer("Is anyone there?", AERIAL) == "Unsure."
    assert answer("Is the field free of people?", AERIAL) == "Unsure."
    assert answer("Is anyone there?", AERIAL, "people") == "Yes."
    assert answer("Is anyone there?") == answer("Is there a dog?", AERIAL) == "No."


def test_a_named_thing_moves_only_if_a_mover_shows_it():
    movers = tuple(Mover(1.0, (0.1, 0.1, 0.2, 0.2), way) for way in ("left", "right"))
    second = {"motion": Motion("still", movers), "close_ups": np.array([[0.0], [9.0]])}
    assert answer("Is a car moving?", "a car", **second) == "Yes."
    assert answer("Is a car moving left?", "a car", **second) == "No."
    assert answer("Is a car moving?", "a car", motion=second["motion"]) == "Unsure."
    assert answer("Is a car moving?", "a car", motion=Motion("still")) == "Unsure."
    assert answer("Is a car moving?", **second) == "No."


@pytest.mark.parametrize(
    ("prompt", "seen", "expected"),
    [
        ("Are there no moving trucks?", "cars", "Yes."),
        ("Are there no moving trucks?", "trucks", "No."),
        ("Are there any stationary trucks?", "trucks", "Unsure."),
        ("Is the truck stationary?", "the truck", "No."),
        ("Is the boat stationary?", "the truck", "No."),
        ("Is the truck on the left moving?", "the truck on the left", "Yes."),
        ("Is the truck moving down the road?", "the truck", "Unsure."),
        ("Does the drone see a moving boat?", "the truck", "No."),
        ("Does the drone see a moving boat?", "boat", "Yes."),
    ],
)
def test_a_question_about_a_mover_is_not_answered_as_another_one(prompt, seen, expected):
    motion = Motion("left", (Mover(1.0, (0.1, 0.1, 0.2, 0.2), "right"),))
    assert answer(prompt, seen, motion=motion, close_ups=np.array([[9.0]])) == expected


def test_in_a_frozen_picture_what_is_there_stands_still():
    frozen = {"motion": Motion("still"), "frozen": True}
    assert answer("Is the truck moving?", "the truck", **frozen) == "No."
    assert answer("Is the truck stationary?", "the truck", **frozen) == "Yes."
    assert answer("Is the boat stationary?", "the truck", **frozen) == "No."


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers")
    write_smolvlm(folder / "smolvlm")
    write_siglip(folder / "siglip", length=16)
    return folder


@pytest.fixture(scope="module")
def toy(home):
    paths = {"encoder.weights": "smolvlm", "vlm.siglip": "siglip", "cache_dir": "cache"}
    fields = {name: str(home / path) for name, path in paths.items()}
    return fields | {"decode.max_length": 4, "dtype": "float32"}


@pytest.fixture(scope="module")
def captioner(toy):
    return capera_jax.load("smolvlm", overrides=toy)


@pytest.fixture(scope="module")
def margin(captioner):
    """The language model's logit of Y less that of N, from one step of its bare decoder."""
    reader = captioner._reader
    loaded, replies = reader.loaded, reader.loaded.vocabulary
    pieces = ["<|im_start|>", "User:", "<fake_token_around_image>", "<global-img>"]
    pieces += [*["<image>"] * 4, "<fake_token_around_image>"]
    pieces += ["Does the image show red? Answer yes or no.", "<end_of_utterance>", "\nAssistant:"]
    special = replies.tokenizer.token_to_id
    ids = [id for p in pieces for id in ([special(p)] if p[0] == "<" else replies.tokens(p))]
    prompt = {"head": np.int32(ids[:1]), "rest": np.int32(ids[1:])}
    variables = reader.variables | {"prompt": {"decoder": prompt}}
    space, yes, no = replies.tokens(" YN")

    def step(model, context):
        return model.step(model.start(context, 1, 1), np.int32([[space]]), 0)[0]

    logits = loaded.model.apply(variables, captioner.features(PHOTO)[:, :4], method=step).ravel()
    return float(logits[yes] - logits[no])


def test_the_probability_weighs_both_models(captioner, toy, margin, tmp_path):
    embedder = Embedder(toy["vlm.siglip"], Cache(tmp_path))
    [frame] = embedder.frames([PHOTO])  # The toy's four patches are one region.
    phrases = [f"a photo with {thing} in it." for thing in ("red", *REFERENCE_PHRASES)]
    cosines = np.array([frame @ embedder.text(phrase) for phrase in phrases])
    score = zmap(cosines[:1], cosines[1:]).item()
    expected = expit(BOTH.margin * margin + BOTH.score * score + BOTH.offset)
    [row] = captioner.caption(PHOTO, prompt=QUESTION)
    assert row.probability == pytest.approx(expected, abs=2e-3)
    assert (row.caption, row.prompt) == (verdict(expected).text, None)


def test_a_region_is_embedded_as_a_frame_of_its_patches_alone():
    """With no layer to mix the patches, and no positions, a region equals its crop."""
    sizes = {"width": 8, "heads": 2, "hidden": 8, "layers": 1, "patch": 2}
    whole, crop = SiglipRegions(image_size=10, **sizes), Siglip(image_size=4, **sizes)
    frames = np.random.default_rng(0).integers(0, 256, (2, 1, 10, 10, 3), np.uint8)
    variables = crop.init(jax.random.key(0), frames[..., :4, :4, :])

    def unmixed(patches):
        zeros = jax.tree.map(np.zeros_like, variables["params"]["layers"])
        changed = {"layers": zeros, "positions": np.zeros((patches, 8), np.float32)}
        return variables | {"params": variables["params"] | changed}

    corners = [(0, 0), (0, 4), (4, 0), (4, 4)]
    crops = np.concatenate([frames[..., y : y + 4, x : x + 4, :] for y, x in corners], axis=1)
    expected = crop.apply(unmixed(4), crops)
    assert np.ptp(expected, axis=1).min() > 0
    np.testing.assert_allclose(whole.apply(unmixed(25), frames), expected, atol=1e-6)


def test_a_presence_score_ignores_what_all_phrases_share():
    rng = np.random.default_rng(0)
    references, phrase, frames = (rng.standard_normal(n) for n in ((9, 4), 4, (3, 4)))
    shared = rng.standard_normal(4)
    shifted = Presence(references + shared).scores(frames, phrase + shared)
    assert shifted == pytest.approx(Presence(references).scores(frames, phrase))


def test_the_reference_phrases_are_embedded_once(toy, tmp_path):
    first = Presence.of(Embedder(toy["vlm.siglip"], Cache(tmp_path)))
    with mock.patch.object(Embedder, "_unit_text", side_effect=AssertionError):
        second = Presence.of(Embedder(toy["vlm.siglip"], Cache(tmp_path)))
    np.testing.assert_array_equal(first.references, second.references)


def test_several_prompts_share_the_tower_and_are_answered_as_each_alone(captioner):
    prompts = [QUESTION, "Why?", "Is there no red?", "How many cars are there?"]
    counted = {"autospec": True, "side_effect": CaptionReader.contexts}
    with mock.patch.object(CaptionReader, "contexts", **counted) as tower:
        rows = captioner.caption(PHOTO, prompt=prompts)
    assert tower.call_count == 1
    assert [row.prompt for row in rows] == prompts
    alone = [captioner.caption(PHOTO, prompt=prompt)[0] for prompt in prompts]
    assert [(r.caption, r.probability) for r in rows] == [(r.caption, r.probability) for r in alone]
    assert rows[0].probability + rows[2].probability == pytest.approx(1, abs=2e-3)
    assert (rows[1].probability, rows[3].caption) == (None, "Unsure.")


@pytest.mark.parametrize("prompts", [[], [QUESTION, 3], [QUESTION, " "]])
def test_a_list_that_cannot_be_asked_is_refused(captioner, prompts):
    with pytest.raises(capera_jax.InputError, match="prompt"):
        captioner.caption(PHOTO, prompt=prompts)


@pytest.mark.parametrize(
    ("haze", "anything", "nothing"), [(0, "No.", "Yes."), (12, "Unsure.", "Unsure.")]
)
def test_only_a_frozen_clip_is_said_to_have_no_motion(captioner, haze, anything, nothing):
    """Haze that thickens in one corner is no mover, and yet something happens."""
    clip = np.stack(film(seconds=2)) + np.random.default_rng(0).integers(
        0, 6, (10, HEIGHT, WIDTH, 1)
    )
    clip[:, :50, :50] += np.linspace(0, haze, len(clip)).astype(int)[:, None, None, None]
    prompts = ["Is anything moving?", "Is nothing moving?", "Is the camera moving?"]
    with mock.patch.object(CaptionReader, "contexts", side_effect=AssertionError):
        rows = captioner.caption(clip.astype(np.uint8), fps=FPS, prompt=prompts)
    assert [row.caption for row in rows] == [anything, nothing, "No."]


def test_a_repeated_flag_gives_a_table_with_the_prompts(toy, tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    asked = [f"--prompt={QUESTION}", "--prompt=Anyone?"]
    table = succeed("caption", tmp_path / "a.png", "--format=csv", *asked, *flags(toy)).out
    rows = [
        (r["prompt"], r["caption"], r["probability"]) for r in csv.DictReader(io.StringIO(table))
    ]
    assert rows == [(QUESTION, "Unsure.", "0.5"), ("Anyone?", "Unsure.", "0.5")]


def test_only_a_question_about_a_thing_opens_siglip(toy, tmp_path):
    lacking = capera_jax.load("smolvlm", overrides=toy | {"vlm.siglip": str(tmp_path / "none")})
    assert len(lacking.caption(PHOTO) + lacking.caption(PHOTO, prompt=["Why?", "Movement?"])) == 3
    with pytest.raises(capera_jax.InputError, match="none"):
        lacking.caption(PHOTO, prompt=QUESTION)


def test_an_export_and_an_offline_machine_answer_without_siglip(toy, margin, tmp_path, warnings):
    fields = {name: value for name, value in toy.items() if name != "vlm.siglip"}
    expected = pytest.approx(
        expit(LANGUAGE_ALONE.margin * margin + LANGUAGE_ALONE.offset), abs=2e-3
    )
    capera_jax.export("smolvlm", tmp_path / "export", overrides=fields)
    offline = capera_jax.InputError("The hub cannot be reached.")
    with mock.patch.object(reader, "Embedder", side_effect=offline) as opened:
        [row] = capera_jax.load(tmp_path / "export").caption(PHOTO, prompt=QUESTION)
        assert (row.probability, opened.called) == (expected, False)
        [row] = capera_jax.load("smolvlm", overrides=fields).caption(PHOTO, prompt=QUESTION)
    assert row.probability == expected
    assert "answers alone" in warnings.text

    stored = json.loads((tmp_path / "export/config.json").read_text())
    del stored["config"]["vlm"]["siglip"]
    assert migrate(stored)["config"]["vlm"]["siglip"] == ""
    with pytest.raises(capera_jax.InputError, match="holds no SigLIP"):
        capera_jax.export("smolvlm", tmp_path / "other", overrides=toy)
