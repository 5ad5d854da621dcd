"""Whether a run may use a folder, and go on from the checkpoints in it."""

from capera_jax.config.provenance import Provenance
from capera_jax.config.reading import SIZES, flat_fields
from capera_jax.config.settings import Settings, adjustable
from capera_jax.errors import InputError, first_few
from capera_jax.inference.workdir import Workdir
from capera_jax.storage import files
from capera_jax.training.stages import recipe
from capera_jax.weights.checkpoints import saved_steps

OUTPUTS = {"vocabulary.json", "training_captions.json", "backbone.safetensors", "parameters.txt"}
OUTPUTS |= {"checkpoints", "metrics.jsonl", "predictions", "scores", "report.html", "finished"}
# These say where and how a run is done, and leave its result alone.
CIRCUMSTANCES = (
    "cache_dir",
    "data.source",
    "data.workers",
    "mesh.",
    "train.log_every",
    "train.remat",
    "train.shapes",
)
# What a resumed run may change. Data and weights may move, since their content is compared.
MAY_CHANGE = (
    *CIRCUMSTANCES,
    "dtype",
    "data.skip_bad",
    "encoder.weights",
    "localiser.density",
    "self_critical.",
    "train.start_from",
    "train.patience",
    "train.epochs",
    "train.steps",
    "train.min_epoch_steps",
    "train.accumulate",
    "train.checkpoint_every",
    "train.score_test",
    "decode.",
)


def check_folder(workdir: Workdir, settings: Settings, provenance: Provenance | None) -> None:
    """Refuses a stranger's files, and checkpoints of another model, data set, recipe or seed.

    With no provenance it checks what it can before the data and the weights are opened.
    """
    if workdir.exported.exists():
        raise InputError(
            f"{workdir.path} holds an exported model. Choose another --workdir; to go on from "
            "these weights, name this folder in --config.train.start_from."
        )
    # A finished run's scores outlive its checkpoints, which people delete to make room.
    has_scores = workdir.finished.exists() and workdir.record.exists()
    if has_scores or saved_steps(workdir.checkpoints):
        allowed = MAY_CHANGE + adjustable()
        found = differences(workdir, settings, provenance, allowed)
        if found := found + _other_start(workdir, settings):
            raise InputError(
                f"{workdir.path} holds a different run:\n  " + "\n  ".join(found) + "\n"
                "Give this one a folder of its own with --workdir, or set the fields back."
            )
    elif workdir.record.exists():
        workdir.read()  # Never overwrite another program's config.json.
    elif taken := sorted(files.names(workdir.path) & OUTPUTS):
        raise InputError(
            f"{workdir.path} is not a workdir, and training would replace its {first_few(taken)}.\n"
            "Choose another --workdir."
        )


def _other_start(workdir: Workdir, settings: Settings) -> list[str]:
    """A resume cannot start from another model. It may name none, or the same one after a move."""
    then, now = workdir.read()[0].train.start_from, settings.train.start_from
    if not now or files.location(now) == files.location(then):
        return []
    has_moved = then and not Workdir(then).record.exists()
    return [] if has_moved else [f"train.start_from was {then!r} and is now {now!r}"]


def differences(
    workdir: Workdir, settings: Settings, provenance: Provenance | None, allowed: tuple[str, ...]
) -> list[str]:
    """From the run in the workdir, but for the fields that begin with one of `allowed`."""
    old_settings, old = workdir.read()
    before, now = flat_fields(old_settings), flat_fields(settings)
    if not provenance:  # The sizes that come with the weights are not yet known.
        now = {name: size for name, size in before.items() if name.startswith(SIZES)} | now
    found = [
        f"{name} was {before.get(name)!r} and is now {now.get(name)!r}"
        for name in sorted(before.keys() | now.keys())
        if before.get(name) != now.get(name) and not name.startswith(allowed)
    ]
    if provenance and provenance.data_digest != old.data_digest:
        found.append(f"data.source ({settings.data.source}) holds other clips or captions")
    if provenance and provenance.weights_digest != old.weights_digest:
        found.append(f"encoder.weights ({settings.encoder.weights}) are other weights")
    return found


def check_schedule(before: Settings, now: Settings, items: int, step: int) -> None:
    """Refuses a schedule that would not have led to the step that the run is at."""
    began_at, end = recipe(before, items).steps, recipe(now, items).steps
    if step > began_at:
        old, new = before.self_critical, now.self_critical
        if (began_at, old.samples, old.learning_rate) != (end, new.samples, new.learning_rate):
            raise InputError(
                f"This run's self-critical stage began at step {began_at:,}, so only "
                "self_critical.steps can still change its schedule.\n"
                "Set the other fields back, or use another --workdir."
            )
        end += new.steps
    if step > end:
        raise InputError(
            f"This run is at step {step:,}, past the {end:,} that the config now asks for.\n"
            "Lengthen the schedule, or choose another --workdir."
        )
