"""Finds out what a run or a captioner would do, with no model compiled and no step taken.

Nothing here reads the settings, or what a family says that it ignores.
"""

import hashlib
import re
from functools import partial
from types import SimpleNamespace

import flax.linen as nn
import jax
import numpy as np

from capera_jax.data import batches
from capera_jax.data.feature_cache import FeatureCache
from capera_jax.inference.model import LoadedModel
from capera_jax.inference.predictor import Hypothesis
from capera_jax.models.frozen import FrozenBackbone
from capera_jax.models.siglip.model import SiglipText
from capera_jax.training import experiment
from capera_jax.training.run_folder import RunFolder
from capera_jax.training.stages import family_objective
from capera_jax.training.start import starting_variables

_traces = {}


def leave_out_the_arithmetic(monkeypatch):
    """Frozen features become a cheap function of the frames, and no variables are made or read."""
    construct = FrozenBackbone.__init__

    def remembering(self, module, *others):
        construct(self, module, *others)
        self.stood_in_for = module

    def features(self, clips, per_device=()):
        module = self.stood_in_for
        for clip in clips:
            if isinstance(module, SiglipText):
                shape = (1, module.output)
            else:
                shape = _feature_shape(module, clip)
            seed = int(digest(clip)[:8], 16)
            yield np.random.default_rng(seed).standard_normal(shape, np.float32)

    monkeypatch.setattr(FrozenBackbone, "__init__", remembering)
    monkeypatch.setattr(FrozenBackbone, "__call__", features)
    monkeypatch.setattr(
        FeatureCache, "has_room", lambda *_: False
    )  # So data.workers decode the frames.
    monkeypatch.setattr(batches, "SAMPLED_ITEMS", 0)
    monkeypatch.setattr(experiment, "Initialiser", lambda *_: SimpleNamespace(abstract=None))
    monkeypatch.setattr(LoadedModel, "restore", lambda *_: (0, {}))


def digest(tree):
    leaves = [(np.shape(leaf), np.asarray(leaf).tobytes()) for leaf in jax.tree.leaves(tree)]
    return hashlib.sha256(repr(leaves).encode()).hexdigest()


def traced(identity, function, *arguments):
    """Returns a digest of the function's program, and the shapes of its results.

    Tracing is the slow part, so it is done once for each `identity` and each set of shapes.
    """
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
    key = repr((identity, shapes))
    if key not in _traces:
        program, results = jax.make_jaxpr(function, return_shape=True)(*shapes)
        text = program.pretty_print(custom_pp_eqn_rules=False)
        text = re.sub(r"0x[0-9a-f]+", "", text)  # The addresses of functions differ in each trace.
        _traces[key] = digest([text.encode(), program.consts]), nn.unbox(results)
    return _traces[key]


def _traced_backbone(module, clip):
    return traced(
        module, lambda frames: module.init_with_output(jax.random.key(0), frames), clip[None]
    )


def _feature_shape(module, clip):
    if hasattr(module, "tokens"):
        return module.tokens(len(clip)), module.width
    _, (features, _) = _traced_backbone(module, clip)
    return features.shape[1:]


def _traced_model(loaded):
    """The forward pass of training, with dropout. Its results hold the variables' shapes."""
    model = loaded.model

    def forward(batch):
        key = jax.random.key(0)
        return model.init_with_output(key, *batch, key, method="all_parts")

    return traced((model, "training"), forward, loaded.family.blank_batch())


def _model(loaded):
    family, model = loaded.family, loaded.model
    if frozen := family.components.frozen:
        sampling = family.components.inputs.sampling
        clip = np.zeros((sampling.frames, sampling.size, sampling.size, 3), np.uint8)
        yield "backbone", _traced_backbone(frozen.stood_in_for, clip)[0]

    def encode(inputs):
        return model.encoder.init_with_output(jax.random.key(0), inputs, None)

    program, ((contexts, _), _) = traced(model.encoder, encode, family.blank_batch().inputs)
    yield "encoder", program
    yield "prompt", getattr(loaded.vocabulary, "prompt", None)
    program, (_, variables) = _traced_model(loaded)
    yield "forward pass", program
    search = partial(loaded.predictor._find, loaded.search, count=1)
    identity = model.decoder, loaded.search
    variables = {name: {"decoder": x["decoder"]} for name, x in variables.items() if "decoder" in x}
    yield "search", traced(identity, search, variables, contexts)[0]


def _devices(loaded):
    yield "mesh", dict(loaded.mesh.shape)
    yield "batch of the search", loaded.predictor.batch_size
    yield "events to find", loaded.finder and (loaded.finder._density, loaded.finder._cells)


def captioning(captioner, footage):
    """Yields what `caption` would make of a folder: its files, their spans and their inputs."""
    loaded, seen = captioner._reader.loaded, []
    yield from _devices(loaded)

    def encode(variables, inputs, carry=None):
        seen.append(digest(inputs))
        return np.zeros((len(jax.tree.leaves(inputs)[0]), 1, 1)), carry

    def describe(variables, contexts, count, prompts, decode):
        return ([Hypothesis(str(number), 0.0)] for number in range(len(contexts)))

    def find_nothing(variables, rows, duration):
        seen.append(("found by the localiser", rows, duration))
        return []

    loaded.predictor.encode, loaded.predictor.describe = encode, describe
    if loaded.finder:
        loaded.finder.divide = find_nothing
    for segments in (None, "auto"):
        seen.append([(one.start, one.end) for one in captioner.caption(footage, segments=segments)])
    yield "spans and inputs", seen
    yield from _model(loaded)


def scoring(scorer):
    """Yields what `evaluate` would score: the examples, and the model's inputs for them."""
    loaded = scorer.loaded
    yield "data", scorer.dataset.digest
    yield from _devices(loaded)
    yield "inputs", _evaluation_inputs(scorer)
    yield from _model(loaded)


def _evaluation_inputs(scorer):
    size = scorer.loaded.predictor.batch_size
    return digest(list(batches.evaluation_batches(scorer.layout, size, batches.WHOLE)))


def training(family, dataset, folder):
    """Yields what a new run would do, as (name, value). The cheaper observations come first."""
    yield "data", dataset.digest
    checkpoints = SimpleNamespace(latest=0, ciders=dict)
    run = experiment.Run(family, dataset, RunFolder(folder), checkpoints)
    loaded, loop = run.loaded, run._loop(range(0))
    yield from _devices(loaded)
    yield "scored splits", list(run.scorers)
    yield "logging and saving", (loop.log_every, loop.checkpoint_every)
    yield "early stopping", "val" in run.scorers and loop.patience
    yield "workers", loop.decodes and loop.workers
    yield "stages", [stage.last for stage in run.stages]
    objectives = [family_objective(family, stage.objective) for stage in run.stages]
    yield "objectives", [type(objective) for objective in objectives]
    yield "samples", [stage.objective.search.samples for stage in run.stages[1:]]
    yield "batches", digest([loop.batches[step] for step in range(12)])
    yield "inputs to score", _evaluation_inputs(run.scorers["test"])
    yield "starting variables", digest(starting_variables(loaded, run.training, run.videos, {}))
    yield from _model(loaded)
    _, (_, variables) = _traced_model(loaded)
    yield "updates", [_update(stage.recipe, variables["params"]) for stage in run.stages]


def _update(recipe, params):
    def update(params):
        optimizer = recipe.optimizer()
        return optimizer.update(params, optimizer.init(params), params)

    return traced(recipe, update, params)[0]
