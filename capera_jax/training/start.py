"""The variables that a new run does not draw at random."""

from functools import singledispatch
from typing import Any

import numpy as np
from flax import traverse_util
from jaxtyping import Float

from capera_jax.data.family_data import sample_features, spread
from capera_jax.data.layouts import Clips, Layout
from capera_jax.data.timelines import WholeVideos
from capera_jax.errors import InputError, first_few
from capera_jax.families.clips import as_trained_backbone
from capera_jax.families.family import Family, Flat, flatten
from capera_jax.families.text_only import CAPTIONS, TextOnlyFamily
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.opening import open_model
from capera_jax.nn.variables import FROZEN, Variables, checkpointed
from capera_jax.parallel.sharding import to_host
from capera_jax.text.vocabulary import Vocabulary

TABLE = "params/decoder/embedding/table"
LONGEST = "constants/localiser/longest"


def starting_variables(
    loaded: LoadedModel, training: Layout, videos: WholeVideos | None, abstract: Variables
) -> Variables:
    """Returns the pretrained or inherited weights, and the constants that the data gives."""
    family = loaded.family
    given = constants(family, training)
    if videos:
        given |= centre_on(videos.sample(), "localiser")
        given[LONGEST] = np.array(max(video.duration for video in videos.examples), np.float32)
    if loaded.settings.train.start_from:
        given |= _inherited(loaded, flatten(checkpointed(abstract)))
    else:
        given |= family.pretrained(loaded.model, loaded.vocabulary)
    return traverse_util.unflatten_dict(given, sep="/") | loaded.frozen(abstract)


@singledispatch
def constants(family: Family, training: Any) -> Flat:
    """Returns the constants that a new run takes from the layout of its training split."""
    return centre_on(sample_features(training)) if family.settings.encoder.centre else {}


@constants.register
def _caption_embeddings(family: TextOnlyFamily, training: Clips) -> Flat:
    embeddings = np.concatenate([training.read(item) for item in training.items])
    return {CAPTIONS: embeddings} | centre_on(embeddings)


def centre_on(rows: Float[np.ndarray, "rows width"], module: str = "encoder") -> Flat:
    """Returns the constants with which a module's `Centre` normalises rows like these."""
    return {
        f"constants/{module}/centre/mean": rows.mean(axis=0),
        f"constants/{module}/centre/deviation": spread(rows) or np.float32(1),
    }


def _inherited(loaded: LoadedModel, wanted: Flat) -> Flat:
    """Returns the best variables of the model in train.start_from, adapted to this run."""
    source = loaded.settings.train.start_from
    earlier = open_model(source)
    _, variables = earlier.restore(may_quantise=False)
    given = flatten(to_host(checkpointed(variables)))
    then, now, problems = earlier.family.components, loaded.family.components, []
    trains_backbone = any("/encoder/backbone/" in path for path in wanted)
    same_weights = then.provenance.weights_digest == now.provenance.weights_digest
    if FROZEN in variables and not same_weights:
        problems.append("it adapts other encoder.weights, or has other data.frames")
    elif then.frozen and trains_backbone:
        given |= as_trained_backbone(then.backbone_variables())
    elif then.frozen and not same_weights:
        problems.append("its frozen backbone has other encoder.weights, sizes or data.frames")

    if TABLE in given and TABLE in wanted:
        shape = wanted[TABLE].shape[0], given[TABLE].shape[1]
        table = 0.02 * np.random.default_rng(loaded.settings.seed).standard_normal(
            shape, np.float32
        )
        given[TABLE] = _keep_words(table, loaded.vocabulary, given[TABLE], earlier.vocabulary)
    elif earlier.vocabulary.spellings != loaded.vocabulary.spellings:
        problems.append("its vocabulary differs, and its decoder is not one of ours")

    # A localiser may be added to a captioner, or taken off it.
    one_sided = (path for path in given.keys() ^ wanted.keys() if "/localiser/" in path)
    both = then.localiser and now.localiser
    passed_over = {CAPTIONS, LONGEST, *(() if both else one_sided)}
    paths = sorted((given.keys() | wanted.keys()) - passed_over)
    for path in paths:
        there, here = (flat[path].shape if path in flat else "absent" for flat in (given, wanted))
        if there != here:
            problems.append(f"{path} is {there} there and {here} here")
    if problems:
        raise InputError(
            f"train.start_from={source} is another model: {first_few(problems, 2)}.\n"
            "Use the config that it was trained with, and change only the data and train.*."
        )
    return {path: given[path] for path in paths}


def _keep_words(
    table: np.ndarray, vocabulary: Vocabulary, old_table: np.ndarray, old_vocabulary: Vocabulary
) -> np.ndarray:
    """Copies each known word's embedding to that word's row in the new table."""
    old_rows = {spelling: row for row, spelling in enumerate(old_vocabulary.spellings)}
    for row, spelling in enumerate(vocabulary.spellings):
        if spelling in old_rows:
            table[row] = old_table[old_rows[spelling]]
    return table
