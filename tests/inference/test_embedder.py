"""The embedder's shortcuts change no embedding."""

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from capera_jax import InputError
from capera_jax.catalogue import opening
from capera_jax.catalogue.kept_models import KeptModels
from capera_jax.catalogue.models import ModelOptions, Models
from capera_jax.inference.embedder import Embedder
from capera_jax.models.siglip import weights as siglip
from capera_jax.storage.cache import Cache
from capera_jax.weights.tensors import Tensors
from tests.support.siglip_files import write_siglip

FRAMES = np.random.default_rng(0).integers(256, size=(3, 16, 16, 3), dtype=np.uint8)


@pytest.fixture
def weights(tmp_path):
    return str(write_siglip(tmp_path / "weights"))


def test_a_query_gets_the_embedding_that_the_whole_word_table_gives(weights, tmp_path):
    tower, tokens = siglip.text_tower(weights, np.float32), np.array([[4, 2, 0, 1]])
    whole = np.ravel(jax.jit(tower.apply)(siglip.text_variables(weights, tower), tokens))
    ours = Embedder(weights, Cache(tmp_path)).text("blue red sky")
    np.testing.assert_allclose(ours, whole / np.linalg.norm(whole), atol=1e-5)


def test_a_word_that_is_not_finite_is_refused(weights, tmp_path):
    tensors = load_file(f"{weights}/model.safetensors")
    tensors[siglip.WORD_TABLE][2] = np.nan
    save_file(tensors, f"{weights}/model.safetensors")
    with pytest.raises(InputError, match="not finite"):
        Embedder(weights, Cache(tmp_path)).text("red")


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_a_later_start_maps_the_converted_weights(weights, tmp_path, monkeypatch, dtype):
    exact = Embedder(weights, Cache(tmp_path), "float32").frames(FRAMES)
    first = Embedder(weights, Cache(tmp_path), dtype)
    frames, text = first.frames(FRAMES), first.text("red")
    assert (frames != exact).any() and (frames * exact).sum(axis=1).min() > 0.995

    monkeypatch.setattr(Tensors, "take", lambda *_: pytest.fail("They were converted again."))
    later = Embedder(weights, Cache(tmp_path), dtype)
    np.testing.assert_array_equal(later.frames(FRAMES), frames)
    np.testing.assert_array_equal(later.text("red"), text)


def test_index_embeds_in_the_type_that_the_user_names(weights, tmp_path):
    kept = KeptModels(weights, None)

    def precision(dtype):
        fields = {"cache_dir": str(tmp_path / "cache"), "dtype": dtype}
        with opening.for_writing(tmp_path) as store:
            return Models(store, ModelOptions(None, fields, True, kept)).pictures.embedder.precision

    assert [precision("int8"), precision("auto")] == ["int8", "float32"]
    with pytest.raises(InputError, match="dtype"):
        precision("int4")
