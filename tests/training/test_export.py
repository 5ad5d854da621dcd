"""An export's model card, and its weights in bfloat16."""

import jax.numpy as jnp
import numpy as np
import pytest
from huggingface_hub import ModelCard
from safetensors.numpy import load_file

import capera_jax
from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import read_settings
from capera_jax.training.model_card import model_card
from tests.support.commands import CLIPS, flags, read, refused, render, succeed, write_vit


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    fields = CLIPS | {"cache_dir": home / "cache", "encoder.centre": True}
    fields |= {"encoder.weights": write_vit(home / "vit.safetensors")}
    succeed("--config=timesformer", *flags(fields), f"--workdir={home / 'run'}")
    for dtype in ("float32", "bfloat16"):
        succeed("export", f"--model={home / 'run'}", f"--output={home / dtype}", f"--dtype={dtype}")
    return home


def test_the_card_has_the_scores_and_their_protocol_and_no_local_path(home):
    card = ModelCard.load(home / "float32/README.md")
    scores = read(home / "run/scores/test.json")
    _, test = card.text.split("### Test")
    assert card.data.library_name == "capera_jax"
    assert f"| corpus protocol | {scores['bleu_1']:.2f} |" in test
    assert f"| {scores['blind']['cider']:.2f} |\n" in test
    assert "| Backbone | A local file | Not known" in card.text
    assert "36 training captions from synthetic" in card.text
    assert "The videos are synthetic" in card.text and str(home) not in card.text


def test_another_checkpoint_does_not_get_the_best_ones_scores(home, tmp_path):
    other = 6 - read(home / "run/scores/test.json")["settings"]["step"]
    capera_jax.export(home / "run", tmp_path, checkpoint=other)
    assert "No scores came with" in (tmp_path / "README.md").read_text()


def test_the_card_names_each_licence():
    card = model_card(read_settings("timesformer_gpt2"), Provenance(), 1, [])
    assert "| Backbone | facebook/timesformer-base-finetuned-k600 | CC BY-NC 4.0" in card
    assert "| Decoder | openai-community/gpt2 | MIT |" in card
    card = model_card(read_settings("smolvlm"), Provenance(trained=False, decoder_sizes={}), 0, [])
    assert "| Model | HuggingFaceTB/SmolVLM2" in card and "bert" not in card


@pytest.mark.parametrize("name", ["model", "backbone"])
def test_bfloat16_rounds_the_parameters_and_keeps_the_constants(home, name):
    whole, half = (load_file(home / at / f"{name}.safetensors") for at in ("float32", "bfloat16"))
    assert any(path.startswith("constants") for path in whole)
    for path, array in whole.items():
        expected = array.astype(jnp.bfloat16) if path.startswith("params") else array
        np.testing.assert_array_equal(half[path], expected, strict=True)


def test_a_rounded_export_works_and_keeps_its_features_out_of_the_others_cache(home, tmp_path):
    video = render(tmp_path / "clip.mp4", "red")
    whole, half = (capera_jax.load(home / at).features(video) for at in ("float32", "bfloat16"))
    assert 0 < np.abs(whole - half).max() < 0.05 * np.abs(whole).max()

    capera_jax.export(home / "bfloat16", tmp_path / "again")
    for model, caches in [(home / "float32", 1), (home / "bfloat16", 2), (tmp_path / "again", 2)]:
        capera_jax.evaluate(model, output=tmp_path / "out", overrides={"cache_dir": home / "cache"})
        assert len(list(home.glob("cache/features/*"))) == caches


def test_an_export_holds_the_training_captions_only_for_consensus(home, tmp_path):
    caption = read(home / "run/training_captions.json")[0][0]
    assert not any(caption.encode() in path.read_bytes() for path in home.glob("float32/*"))
    card = (home / "float32/README.md").read_text()
    assert "not included as text" in card and "`vocabulary.json` lists words" in card
    consensus = "--config.decode.consensus=3"
    for command in (["evaluate"], ["export", f"--output={tmp_path / 'none'}"]):
        message = refused(*command, f"--model={home / 'float32'}", consensus)
        assert "Export the workdir again with --config.decode.consensus" in message

    succeed("export", f"--model={home / 'run'}", f"--output={tmp_path / 'with'}", consensus)
    assert read(tmp_path / "with/training_captions.json")[0][0] == caption
    assert "holds every training caption**" in (tmp_path / "with/README.md").read_text()
    capera_jax.export(tmp_path / "with", tmp_path / "without", overrides={"decode.consensus": 0})
    assert not (tmp_path / "without/training_captions.json").exists()


def test_another_dtype_is_refused(home, tmp_path):
    command = "export", f"--model={home / 'run'}", f"--output={tmp_path}", "--dtype=int8"
    assert "float32 or bfloat16" in refused(*command)
