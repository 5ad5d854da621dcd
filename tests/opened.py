"""A trained model's parts, for tests that look behind the public API."""

from types import SimpleNamespace

from capera_jax.runs.assembly import Assembly
from capera_jax.runs.preparation import open_dataset


def opened(workdir, split="test", overrides=None):
    assembly = Assembly.open(workdir, overrides)
    predictor, (_, variables) = assembly.predictor, assembly.restore()
    dataset = open_dataset(assembly.family)

    def say(inputs, places=slice(None)):
        """The text and the log-probability of each event in a batch of inputs."""
        contexts, _ = predictor.encode(variables, inputs)
        return [best for [best] in predictor.describe(variables, contexts[places])]

    layout = assembly.family.layout(dataset, split)
    return SimpleNamespace(variables=variables, split=dataset.splits[split], layout=layout, say=say)
