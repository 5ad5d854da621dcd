"""A scorer of a real family, whose model is a stand-in that says what it is told to."""

from types import SimpleNamespace

import numpy as np

from capera_jax import families
from capera_jax.config.reading import read_settings
from capera_jax.data.datasets import Dataset
from capera_jax.evaluation.scorer import Scorer
from capera_jax.inference.model_folder import ModelFolder
from capera_jax.inference.predictor import Hypothesis
from capera_jax.parallel.sharding import make_mesh
from capera_jax.storage.cache import Cache
from capera_jax.text.vocabulary import word_vocabulary


def scorer(output, config, split, layout, encode, say, batch_size=4, **data):
    """`say` turns the contexts into texts. The split is both train and test.

    The stand-in gives every token of a reference a log-probability of -2.
    """
    predictor = SimpleNamespace(
        batch_size=batch_size,
        mesh=make_mesh(),
        shards=1,
        vocabulary=word_vocabulary([]),
        logprobs=lambda _, contexts, captions: np.where(captions.slots >= 0, -2.0, 0),
        encode=lambda _, inputs: (encode(inputs), None),
        describe=lambda _, contexts: ([Hypothesis(text, 0.0)] for text in say(list(contexts))),
    )
    family = families.choose(read_settings(config))
    loaded = SimpleNamespace(
        family=family, settings=family.settings, predictor=predictor, workdir=ModelFolder(output)
    )
    fields = {"name": "folder", "left_out": {}, "feature_width": None, "references": {}} | data
    splits = {"train": split, "test": split}
    dataset = Dataset(digest="", splits=splits, cache=Cache(output), **fields)
    return Scorer(loaded, dataset, "test", layout)
