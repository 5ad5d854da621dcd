"""What an untrained video-language model is shown and told, and what its caption then says."""

from unittest import mock

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

import capera_jax
from capera_jax.inference.mover_names import name_movers
from capera_jax.inference.predictor import Predictor
from capera_jax.models.language_model import Timing
from capera_jax.models.replies import Replies
from capera_jax.models.smolvlm.architecture import SmolVlmLanguage
from tests.support.moving_scenes import FPS, film, texture, with_thing
from tests.support.smolvlm_files import MARKERS, write_smolvlm

CROSSING = np.stack(with_thing(film(), (40, 80), (40, 0)))


@pytest.fixture(scope="module")
def captioner(tmp_path_factory):
    home = tmp_path_factory.mktemp("models")
    write_smolvlm(home / "weights")
    fields = {"encoder.weights": home / "weights", "cache_dir": home / "cache"}
    return capera_jax.load(overrides=fields | {"decode.max_length": 4, "dtype": "float32"})


def naming(name):
    """Random weights can name nothing, so a stand-in does."""
    target = "capera_jax.inference.caption_reader.name_movers"
    return mock.patch(target, side_effect=lambda *given: [name] * len(given[-1]))


def prompts_for(captioner, video, **options):
    with mock.patch.object(
        Predictor, "describe", autospec=True, side_effect=Predictor.describe
    ) as spy:
        captioner.caption(video, fps=FPS, **options)
    predictor, *_, prompts, _ = spy.call_args.args
    return [predictor.vocabulary.tokenizer.decode([*one.head, *one.rest]) for one in prompts]


def test_the_caption_follows_the_direction_of_play_and_a_frozen_clip_claims_none(captioner):
    clips = [CROSSING, CROSSING[::-1], CROSSING[[7] * 15]]
    with naming("boat") as named:
        forwards, backwards, frozen = captioner.caption(clips, fps=FPS)
    assert forwards.caption.endswith(", where a boat moves right.")
    assert backwards.caption.endswith(", where a boat moves left.")
    assert "moves" not in frozen.caption and (frozen.camera, frozen.movers) == ("still", ())
    assert [tokens.shape for tokens in named.call_args.args[-1]] == [(4, 32)] * 2  # One frame each.


def test_a_mover_with_no_name_is_a_field_but_not_in_the_caption(captioner):
    with naming(None):
        [row] = captioner.caption(CROSSING, fps=FPS)
    assert len(row.movers) == 1 and "moves" not in row.caption


def test_the_reply_to_another_prompt_is_left_as_it_is(captioner):
    with naming("boat"):
        [row] = captioner.caption(CROSSING, fps=FPS, prompt="Describe the weather.")
    assert len(row.movers) == 1 and "boat" not in row.caption


def test_each_event_is_told_its_own_length_and_its_frames_times(captioner):
    steady = CROSSING[[0] * 15 * FPS]
    short, long = prompts_for(captioner, steady, segments=[(0, 2), (2, 15)])
    assert all(words in short for words in ("a 0:00:02 [", "from 00:00:", "from 00:01:"))
    assert all(words in long for words in ("a 0:00:13 [", "from 00:03:", "from 00:09:"))


def test_a_late_sight_within_an_event_is_shown_to_the_model(captioner):
    ground, smoke = texture(64, 48), texture(64, 48, seed=1, mean=220)
    [prompt] = prompts_for(captioner, np.stack([ground] * 45 + [smoke] * 5), window=0)
    assert "from 00:09:" in prompt


@pytest.fixture
def replies():
    words = ["?", "left", "away", "cyclist", "bicycle", "man", "car", "roof"]
    tokenizer = Tokenizer(models.WordLevel({word: id for id, word in enumerate(words)}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "removed")
    tokenizer.add_special_tokens(MARKERS)
    return Replies(tokenizer, SmolVlmLanguage(), 2, 1, "What?", "A view of")


def test_only_a_caption_that_we_begin_avoids_the_words_for_directions(replies):
    directions = {*replies.tokens("left away")}
    assert directions <= {*replies.avoided}
    assert not directions & {*replies.prompt_for(Timing.even(2), "Which way?").avoided}


def test_a_names_words_count_together_and_a_fixed_thing_gets_no_name(replies):
    beliefs = [{"cyclist": 0.1, "bicycle": 0.1, "man": 0.15}, {"roof": 0.5, "car": 0.05}]

    def first_logprobs(variables, close_ups, prompts, tokens):
        words = [replies.tokenizer.id_to_token(token) for token in tokens]
        return np.log([[belief.get(word, 1e-9) for word in words] for belief in close_ups])

    predictor = mock.Mock(first_logprobs=first_logprobs)
    assert name_movers(predictor, {}, replies, beliefs) == ["cyclist", None]
