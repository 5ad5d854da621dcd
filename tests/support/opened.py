"""A trained model's parts, for tests that look behind the public API."""

from types import SimpleNamespace

from capera_jax.data.family_data import split_layout
from capera_jax.data.preparation import open_dataset
from capera_jax.inference.opening import open_model


def opened(workdir, split="test", overrides=None):
    loaded = open_model(workdir, overrides)
    predictor, (_, variables) = loaded.predictor, loaded.restore()
    dataset = open_dataset(loaded.family)

    def say(inputs, places=slice(None)):
        """The text and the log-probability of each event in a batch of inputs."""
        contexts, _ = predictor.encode(variables, inputs)
        return [best for [best] in predictor.describe(variables, contexts[places])]

    layout = split_layout(loaded.family, dataset, split)
    return SimpleNamespace(variables=variables, split=dataset.splits[split], layout=layout, say=say)
