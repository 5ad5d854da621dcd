"""The variables that a new run does not draw at random."""

import numpy as np
from flax import traverse_util

from capera_jax.data.layouts import Layout
from capera_jax.data.timelines import WholeVideos
from capera_jax.errors import InputError, some
from capera_jax.families.clips import as_trained_backbone, centre_on
from capera_jax.families.family import Flat, flatten
from capera_jax.models.array_types import FROZEN, Variables, without_frozen
from capera_jax.runs.assembly import Assembly
from capera_jax.sharding import to_host
from capera_jax.text.vocabulary import Vocabulary

TABLE = "params/decoder/embedding/table"
LONGEST = "constants/localiser/longest"


def starting_variables(
    assembly: Assembly, training: Layout, videos: WholeVideos | None, abstract: Variables
) -> Variables:
    family = assembly.family
    given = family.constants(training)
    if videos:
        given |= centre_on(videos.sample(), "localiser")
        given[LONGEST] = np.array(max(video.duration for video in videos.examples), np.float32)
    if assembly.settings.train.start_from:
        given |= _inherited(assembly, flatten(without_frozen(abstract)))
    else:
        given |= family.pretrained(assembly.model, assembly.vocabulary)
    return traverse_util.unflatten_dict(given, sep="/") | assembly.frozen(abstract)


def _inherited(assembly: Assembly, wanted: Flat) -> Flat:
    """An earlier run's best variables."""
    source = assembly.settings.train.start_from
    earlier = Assembly.open(source)
    _, variables = earlier.restore()
    given = flatten(to_host(without_frozen(variables)))
    then, now, problems = earlier.family.parts, assembly.family.parts, []
    trains_backbone = any("/encoder/backbone/" in path for path in wanted)
    same_weights = then.provenance.weights_digest == now.provenance.weights_digest
    if FROZEN in variables and not same_weights:
        problems.append("it adapts other encoder.weights, or has other data.frames")
    elif then.frozen and trains_backbone:
        given |= as_trained_backbone(then.frozen.load())
    elif then.frozen and not same_weights:
        problems.append("its frozen backbone has other encoder.weights, sizes or data.frames")

    if TABLE in given and TABLE in wanted:
        shape = wanted[TABLE].shape[0], given[TABLE].shape[1]
        table = 0.02 * np.random.default_rng(assembly.settings.seed).standard_normal(
            shape, np.float32
        )
        given[TABLE] = _keep_words(table, assembly.vocabulary, given[TABLE], earlier.vocabulary)
    elif earlier.vocabulary.spellings != assembly.vocabulary.spellings:
        problems.append("its vocabulary differs, and its decoder is not one of ours")

    # A localiser may be added to a captioner, or taken off it.
    one_sided = (path for path in given.keys() ^ wanted.keys() if "/localiser/" in path)
    both = then.localiser and now.localiser
    passed_over = {*assembly.family.not_inherited, LONGEST, *(() if both else one_sided)}
    paths = sorted((given.keys() | wanted.keys()) - passed_over)
    for path in paths:
        there, here = (flat[path].shape if path in flat else "absent" for flat in (given, wanted))
        if there != here:
            problems.append(f"{path} is {there} there and {here} here")
    if problems:
        raise InputError(
            f"train.start_from={source} is another model: {some(problems, 2)}.\n"
            "Use the config that it was trained with, and change only the data and train.*."
        )
    return {path: given[path] for path in paths}


def _keep_words(
    table: np.ndarray, vocabulary: Vocabulary, old_table: np.ndarray, old_vocabulary: Vocabulary
) -> np.ndarray:
    """Each word keeps its embedding, wherever it now stands."""
    old_rows = {spelling: row for row, spelling in enumerate(old_vocabulary.spellings)}
    for row, spelling in enumerate(vocabulary.spellings):
        if spelling in old_rows:
            table[row] = old_table[old_rows[spelling]]
    return table
