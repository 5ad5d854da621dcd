"""The variables that a run does not draw at random."""

from typing import Any

import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from capera_jax import build
from capera_jax.data.layouts import Clips, Layout
from capera_jax.errors import InputError, some
from capera_jax.models.array_types import Variables
from capera_jax.runs.inputs import Inputs
from capera_jax.runs.trained import Trained
from capera_jax.sharding import to_host
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.weights.backbones import RANDOM, load_variables
from capera_jax.weights.gpt2 import import_gpt2

Flat = dict[str, np.ndarray]
CENTRED_ON = 4096  # At most about so many clips' features.
CAPTIONS, TABLE = "constants/encoder/captions", "params/decoder/embedding/table"


def flatten(variables: Variables) -> dict[str, Any]:
    return traverse_util.flatten_dict(variables, sep="/")


def starting_variables(
    inputs: Inputs, training: Layout, model: Any, vocabulary: Vocabulary, abstract: Variables
) -> Variables:
    config = inputs.config
    given = _measured(config, training) if isinstance(training, Clips) else {}
    if config.train.start_from:
        given |= _earlier(inputs, vocabulary, flatten(abstract))
    else:
        given |= _pretrained(config, model, vocabulary)
    return traverse_util.unflatten_dict(given, sep="/")


def _measured(config: ConfigDict, training: Clips) -> Flat:
    """The constants that are taken from the training inputs."""
    text_only, items = config.text_only.enabled, training.items
    if not (text_only or config.encoder.centre):
        return {}
    sample = items if text_only else items[:: -(-len(items) // CENTRED_ON)]
    rows = np.concatenate([training.read(item) for item in sample])
    return ({CAPTIONS: rows} if text_only else {}) | {
        "constants/encoder/centre/mean": rows.mean(axis=0),
        "constants/encoder/centre/deviation": np.sqrt(rows.var(axis=0).mean()) or np.float32(1),
    }


def _as_backbone(variables: Variables) -> Flat:
    return flatten({name: {"encoder": {"backbone": tree}} for name, tree in variables.items()})


def _pretrained(config: ConfigDict, model: Any, vocabulary: Vocabulary) -> Flat:
    given: Flat = {}
    if not config.encoder.frozen and config.encoder.weights != RANDOM:
        given |= _as_backbone(load_variables(build.backbone_spec(config)))
    if (source := config.decoder.weights) != RANDOM:
        size = vocabulary.tokenizer.get_vocab_size()
        decoder = import_gpt2(source, model.decoder, vocabulary.pieces, size)
        given |= flatten({"params": {"decoder": decoder}})
    return given


def _earlier(inputs: Inputs, vocabulary: Vocabulary, wanted: dict[str, Any]) -> Flat:
    """An earlier run's best variables. Each word keeps its embedding, wherever it now stands."""
    config = inputs.config
    earlier = Trained(config.train.start_from)
    given = flatten(to_host(earlier.variables))
    problems = []
    if earlier.backbone and not config.encoder.frozen:
        given |= _as_backbone(earlier.backbone.load())
    elif earlier.backbone and earlier.provenance.weights_digest != inputs.weights_digest:
        problems.append("its frozen backbone has other encoder.weights, sizes or data.frames")

    old, rng = given[TABLE], np.random.default_rng(config.seed)
    given[TABLE] = 0.02 * rng.standard_normal((wanted[TABLE].shape[0], old.shape[1]), np.float32)
    rows = {spelling: row for row, spelling in enumerate(earlier.predictor.vocabulary.spellings)}
    for row, spelling in enumerate(vocabulary.spellings):
        if spelling in rows:
            given[TABLE][row] = old[rows[spelling]]

    shapes = [{k: x.shape for k, x in flat.items() if k != CAPTIONS} for flat in (given, wanted)]
    problems += [
        f"{name} is {shapes[0].get(name, 'absent')} there and {shapes[1].get(name, 'absent')} here"
        for name in sorted({name for name, _ in shapes[0].items() ^ shapes[1].items()})
    ]
    if problems:
        raise InputError(
            f"train.start_from={config.train.start_from} is another model: {some(problems, 2)}.\n"
            "Use the config that it was trained with, and change only the data and train.*."
        )
    return {name: given[name] for name in shapes[0]}
