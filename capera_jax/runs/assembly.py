"""The one assembly of a model, for `train`, `evaluate`, `caption` and `export`."""

from functools import partial
from pathlib import Path
from typing import Self

import jax
import numpy as np

from capera_jax import families
from capera_jax.decoding.consensus import Consensus
from capera_jax.decoding.predictor import Predictor
from capera_jax.decoding.search import Search
from capera_jax.derived import Derived
from capera_jax.errors import InputError, refuse_if
from capera_jax.events.learned import Finder
from capera_jax.families.family import Family
from capera_jax.families.parts import Provenance
from capera_jax.models.array_types import FROZEN, Variables, without_frozen
from capera_jax.models.precision import cpu_multiplies_bfloat16
from capera_jax.runs.config import Overrides, check_limits, dotted, overridden, read_settings
from capera_jax.runs.config_files import names_config
from capera_jax.runs.ignored_fields import (
    Command,
    refuse_ignored_overrides,
    refuse_ignored_without_training,
)
from capera_jax.runs.preparation import with_weights
from capera_jax.runs.privacy import WITHHELD, withheld_fields
from capera_jax.runs.workdir import Workdir
from capera_jax.settings import DecodeSettings, Settings
from capera_jax.sharding import make_mesh, place, put
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.weights.backbones import RANDOM
from capera_jax.weights.saved import read_arrays, read_bits, widened

# All else is part of a trained model. `encoder.weights` may only say where the same weights lie.
MAY_OVERRIDE = (
    "data.",
    "decode.",
    "mesh.",
    "cache_dir",
    "dtype",
    "encoder.weights",
    "localiser.density",
)
FIXED = ("data.frames", "data.validation")  # Another validation rule would score training clips.
PLAIN_MESH = {"mesh.data": -1, "mesh.fsdp": 1, "mesh.tensor": 1}
UNTRAINED = {"encoder.frozen": True, "data.augment": False, "localiser.enabled": False}


class Assembly:
    """A family's model for one vocabulary, with its search, on today's devices."""

    def __init__(self, family: Family, vocabulary: Vocabulary, workdir: Workdir) -> None:
        self.family, self.workdir = family, workdir
        self.vocabulary = vocabulary = family.vocabulary(vocabulary)
        self.settings = settings = family.settings
        self.mesh = make_mesh(**dict(settings.mesh))
        self.model = family.whole_model(vocabulary)
        refuse_if(
            settings.decode.consensus and not family.parts.provenance.trained,
            "decode.consensus needs a model's training captions, and this one is not fine-tuned.",
        )
        self.search = make_search(settings.decode, vocabulary)
        self.consensus = Consensus(workdir.captions, Derived.within(family.parts.cache_dir))
        batch_size = settings.decode.batch_size
        self.predictor = Predictor(
            self.model, vocabulary, self.search, self.mesh, batch_size, self.consensus
        )
        self.finder = None
        if self.model.localiser:
            cells, density = settings.localiser.cells, settings.localiser.density
            self.finder = Finder(self.model, self.mesh, batch_size, cells, density)

    @classmethod
    def open(
        cls,
        path: str | Path,
        overrides: Overrides = None,
        command: Command | None = None,
        remembered: Overrides = None,
    ) -> Self:
        """Opens a workdir, an export, or the config of a model that needs no training.

        An override that the model or the `command` would ignore is refused. `remembered` holds
        the overrides of an earlier command, which are applied without that check.
        """
        asked, overrides = overrides, {**(remembered or {}), **(overrides or {})}
        if names_config(path):
            return cls._untrained(path, overrides, asked, command)
        workdir = Workdir(path)
        stored, provenance = workdir.read()
        settings = overridden(stored, PLAIN_MESH | overrides)
        check_limits(settings, overrides)
        allowed = MAY_OVERRIDE + families.adjustable()
        settable = allowed + withheld_fields(stored)  # A path that an export lacks may be given.
        refused = [name for name in overrides if not name.startswith(settable)]
        refused += [name for name in FIXED if dotted(settings)[name] != dotted(stored)[name]]
        if refused:
            listed = ", ".join(allowed).replace(".,", ".*,")
            raise InputError(
                f"{refused[0]} is part of the trained model and cannot change now. "
                f"You may set {listed}, but not {' or '.join(FIXED)}."
            )
        refuse_if(
            "vlm.prompt" in overrides and not dotted(stored)["vlm.enabled"],
            f"{workdir.path} is not a video-language model, so it takes no prompt.",
        )
        # People take these out of a model that they share. Pretrained weights can be found again.
        is_random = stored.encoder.weights == RANDOM
        workdir.check_files(may_lack=[workdir.captions, *([] if is_random else [workdir.backbone])])
        family = families.choose(settings, provenance, workdir.backbone)
        refuse_if(
            settings.encoder.weights == WITHHELD
            and family.parts.frozen
            and not workdir.backbone.exists(),
            f"{workdir.backbone} is missing. Restore it from a copy, or say where the weights "
            "that this model was trained on lie: --config.encoder.weights=PATH",
        )
        refuse_ignored_overrides(family, asked, command)
        if "encoder.weights" in overrides:
            family.parts.check_weights()
        assembly = cls(family, Vocabulary.load(workdir.vocabulary), workdir)
        if settings.decode.consensus and not stored.decode.consensus:
            assembly.consensus.check_captions()  # The mistake shows before any video is read.
        return assembly

    @classmethod
    def _untrained(
        cls, config: str | Path, overrides: Overrides, asked: Overrides, command: Command | None
    ) -> Self:
        overrides = PLAIN_MESH | dict(overrides or {}) | UNTRAINED
        settings = read_settings(config, overrides)
        if settings.dtype == "bfloat16" and not ("dtype" in overrides or cpu_multiplies_bfloat16()):
            settings = overridden(settings, {"dtype": "auto"})
        unresolved = families.choose(settings)
        name = Path(config).stem
        refuse_if(
            not unresolved.works_untrained,
            f"{config} is the config of a model that must be trained first. Give the workdir that "
            f"`train` wrote, such as runs/{name}.",
        )
        refuse_ignored_without_training(unresolved, config, asked, command)
        family = with_weights(unresolved, Provenance(trained=False))
        return cls(family, family.vocabulary_spec().make([]), Workdir(f"runs/{name}_untrained"))

    def frozen(self, abstract: Variables) -> Variables:
        """The collection FROZEN on the devices, if the model has one."""
        if FROZEN not in abstract:
            return {}
        saved = self.workdir.frozen
        return _put(
            {FROZEN: read_bits(saved) if saved.exists() else self.family.frozen()}, abstract
        )

    def restore(self, checkpoint: str | int = "best") -> tuple[int, Variables]:
        """The step and the variables of "best", "latest" or a step."""
        init = partial(self.model.init, method="all_parts")
        shapes = jax.eval_shape(init, jax.random.key(0), *self.family.blank_batch())
        abstract = place(shapes, self.mesh)
        step, variables = self._stored(str(checkpoint), without_frozen(abstract))
        return step, variables | self.frozen(abstract)

    def _stored(self, checkpoint: str, abstract: Variables) -> tuple[int, Variables]:
        workdir = self.workdir
        if not self.family.parts.provenance.trained:
            refuse_if(checkpoint not in ("best", "latest", "0"), "This model has no checkpoints.")
            return 0, {}
        if not workdir.exported.exists():
            from capera_jax.training.checkpoints import Checkpoints  # Orbax is slow to import.

            return Checkpoints(workdir.checkpoints).variables(checkpoint, abstract)
        stored = widened(read_arrays(workdir.exported))
        step = int(stored.pop("step"))
        if checkpoint not in ("best", "latest", str(step)):
            raise InputError(f"{workdir.path} is an export of step {step}, and has no other.")
        if jax.tree.map(np.shape, stored) != jax.tree.map(np.shape, abstract):
            raise InputError(
                f"The variables in {workdir.exported} do not fit the model that its config names. "
                "If a backbone or a decoder was registered, use the version that was trained."
            )
        return step, _put(stored, abstract)


def _put(variables: Variables, abstract: Variables) -> Variables:
    wanted = {name: abstract[name] for name in variables}
    return jax.tree.map(lambda x, like: put(x, like.sharding), variables, wanted)


def model_settings(model: str | Path) -> Settings:
    """Without opening the model."""
    return read_settings(model) if names_config(model) else Workdir(model).read()[0]


def make_search(decode: DecodeSettings, vocabulary: Vocabulary) -> Search:
    spoken = len(vocabulary) - len(vocabulary.unspoken)
    if decode.beam_size > spoken:
        raise InputError(f"decode.beam_size must not exceed the vocabulary's {spoken} pieces.")
    return Search(
        start=vocabulary.start,
        end=vocabulary.end,
        beam_size=decode.beam_size,
        max_length=decode.max_length,
        length_penalty=decode.length_penalty,
        banned=vocabulary.unspoken,
        stops=vocabulary.stops,
        samples=decode.consensus,
        temperature=decode.temperature,
    )
