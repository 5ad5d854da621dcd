"""Records the hub commits that a new run uses, and opens a resumed run as it began."""

from dataclasses import asdict, replace

from capera_jax import families
from capera_jax.config.provenance import Provenance
from capera_jax.config.settings import Settings
from capera_jax.data.datasets import Dataset
from capera_jax.data.preparation import open_experiment
from capera_jax.families.family import Family
from capera_jax.families.resolving import with_commit
from capera_jax.inference.workdir import Workdir
from capera_jax.parallel import hosts
from capera_jax.text.vocabulary import WORDS
from capera_jax.weights.checkpoints import saved_steps
from capera_jax.weights.tensors import TOKENIZER


def open_for_training(settings: Settings, workdir: Workdir) -> tuple[Family, Dataset]:
    """Opens the experiment as the workdir's run began it, or anew if it has no checkpoint."""
    if hosts.on_leader(lambda: bool(saved_steps(workdir.checkpoints))):
        return _open_to_resume(settings, _recorded(workdir))

    start_from = settings.train.start_from
    commits = _recorded(Workdir(start_from)).commits if start_from else {}
    family, dataset = open_experiment(settings, Provenance(commits=commits))
    provenance = family.components.provenance
    if (tokenizer := family.vocabulary_spec().tokenizer) != WORDS:
        provenance = with_commit(provenance, tokenizer, TOKENIZER)
    if not start_from:
        provenance = with_commit(provenance, settings.decoder.weights)
    return families.choose(family.settings, provenance), dataset


def _open_to_resume(settings: Settings, begun: Provenance) -> tuple[Family, Dataset]:
    """Neither the tokenizer nor the decoder's weights are fetched, since the workdir has both."""
    family, dataset = open_experiment(settings, begun)
    # The model must go on seeing frames that are resized as those that it has learnt from.
    provenance = replace(family.components.provenance, resample=begun.resample)
    return families.choose(family.settings, provenance), dataset


def _recorded(workdir: Workdir) -> Provenance:
    """Returns the defaults for a folder with no record, which later checks refuse."""
    fields = hosts.on_leader(lambda: asdict(workdir.read()[1]) if workdir.record.exists() else {})
    return Provenance(**fields)
