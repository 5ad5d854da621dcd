"""The workload of the decoder and search benchmarks: the paper's decoder, and a matching GPT-2."""

from typing import Any

import jax
import numpy as np

from benchmarks.data import DATA
from benchmarks.peer import device
from capera_jax import families
from capera_jax.annotations.readers import read_annotations
from capera_jax.config.reading import read_settings
from capera_jax.models.caption_model import CaptionModel
from capera_jax.nn.variables import TrainState
from capera_jax.parallel.sharding import make_mesh
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.training.stages import recipe
from capera_jax.training.state import Initialiser


class PaperDecoder:
    """The model of `configs/timesformer.py`, with CapERA's real captions and random features."""

    def __init__(self, fields: dict[str, Any] | None = None) -> None:
        self.config = read_settings("timesformer", fields)
        self.family = families.choose(self.config)
        videos = read_annotations(DATA / "capera" / "CapERA_DATASET_train.json")
        self.clips = [video.events[0].captions for video in videos.values()]
        captions = [caption for clip in self.clips for caption in clip]
        self.vocabulary: Vocabulary = self.family.vocabulary_spec().make(captions)
        limit = self.config.decoder.max_tokens + 1
        self.tokens = {text: ids[:limit] for text, ids in self.vocabulary.encode(captions).items()}
        like, rng = self.family.blank_batch().inputs, np.random.default_rng(0)
        self._inputs = rng.standard_normal((32, *like.shape[1:]), np.float32)
        self.model: CaptionModel = self.family.model(self.vocabulary)
        self.optimizer = recipe(self.config, len(self.clips)).optimizer()

    def inputs(self, clips: Any) -> np.ndarray:
        """Returns the features of these clips."""
        return self._inputs[np.asarray(clips) % len(self._inputs)]

    def state(self) -> TrainState:
        """Returns a freshly initialised training state."""
        batch = self.family.blank_batch()
        return jax.block_until_ready(
            Initialiser(self.model, batch, self.optimizer, 0, make_mesh())({})
        )

    def peer(self) -> Any:
        """Returns a GPT-2 in `transformers` with the sizes of our decoder."""
        import transformers

        decoder = self.config.decoder
        config = transformers.GPT2Config(
            vocab_size=len(self.vocabulary),
            n_positions=self.model.decoder.positions,
            n_embd=decoder.width,
            n_layer=decoder.layers,
            n_head=decoder.heads,
            activation_function="gelu_pytorch_tanh",  # The fused form of the same function.
            attn_pdrop=0.0,  # We drop no attention weights, and this lets it fuse attention.
            bos_token_id=self.vocabulary.start,
            eos_token_id=self.vocabulary.end,
        )
        model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="sdpa")
        return model.to(device())
