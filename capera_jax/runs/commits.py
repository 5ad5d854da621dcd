"""Records the commit of each hub repository that a run uses, and uses it again on a resume."""

from capera_jax import families, hosts
from capera_jax.data.datasets import Dataset
from capera_jax.families.family import Family
from capera_jax.runs.preparation import open_experiment, with_commit
from capera_jax.runs.workdir import Workdir
from capera_jax.settings import Settings
from capera_jax.text.vocabulary import WORDS
from capera_jax.training.checkpoints import saved_steps
from capera_jax.weights.tensors import TOKENIZER


def open_for_training(settings: Settings, workdir: Workdir) -> tuple[Family, Dataset]:
    """Opens the experiment at the commits of the run that it resumes or starts from."""
    resumes = hosts.once(lambda: bool(saved_steps(workdir.checkpoints)))
    start_from = settings.train.start_from
    recorded = {}
    if resumes or start_from:
        recorded = hosts.once(lambda: _commits_of(workdir if resumes else Workdir(start_from)))
    family, dataset = open_experiment(settings, recorded)
    if resumes:  # The workdir has its own copy of the tokenizer and of the decoder's weights.
        return family, dataset

    provenance = family.parts.provenance
    if (tokenizer := family.vocabulary_spec().tokenizer) != WORDS:
        provenance = with_commit(provenance, tokenizer, TOKENIZER)
    if not start_from:
        provenance = with_commit(provenance, settings.decoder.weights)
    return families.choose(family.settings, provenance), dataset


def _commits_of(workdir: Workdir) -> dict[str, str]:
    return workdir.read()[1].commits if workdir.record.exists() else {}
