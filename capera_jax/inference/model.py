"""Opens a model on this machine's devices, for `caption`, `train`, `evaluate` and `export`."""

import re
from functools import partial
from typing import Any

import jax
import numpy as np

from capera_jax.config.settings import DecodeSettings
from capera_jax.decoding.consensus import Consensus
from capera_jax.decoding.search import Search
from capera_jax.errors import InputError, refuse_if
from capera_jax.families.family import Family
from capera_jax.families.vlm import VlmFamily
from capera_jax.inference.localising import EventLocaliser
from capera_jax.inference.model_folder import ModelFolder
from capera_jax.inference.predictor import Predictor
from capera_jax.models.replies import Replies
from capera_jax.nn.precision import pack
from capera_jax.nn.quantisation import Int8Kernel, narrowed
from capera_jax.nn.variables import FROZEN, PROMPT, Variables, checkpointed
from capera_jax.parallel.sharding import make_mesh, place, put, replicated
from capera_jax.storage.cache import Cache
from capera_jax.text.vocabulary import Vocabulary
from capera_jax.weights.saved import read_arrays, to_float32


class LoadedModel:
    """Holds a family's model for one vocabulary, with its search and its mesh of devices."""

    def __init__(self, family: Family, vocabulary: Vocabulary, workdir: ModelFolder | None) -> None:
        """A model that is used as it comes, without training, has no workdir."""
        self.family, self.workdir = family, workdir
        self.vocabulary = vocabulary = family.vocabulary(vocabulary)
        self.settings = settings = family.settings
        self.mesh = make_mesh(**dict(settings.mesh))
        self.model = family.whole_model(vocabulary)
        refuse_if(
            settings.decode.consensus and not family.components.provenance.trained,
            "decode.consensus needs a model's training captions, and this one is not fine-tuned.",
        )
        self.search = make_search(settings.decode, vocabulary)
        cache = Cache(family.components.cache_dir)
        self.consensus = Consensus(workdir.captions, cache) if workdir else None
        batch_size = settings.decode.batch_size
        self.predictor = Predictor(
            self.model, vocabulary, self.search, self.mesh, batch_size, self.consensus
        )
        self.finder = None
        if self.model.localiser:
            cells, density = settings.localiser.cells, settings.localiser.density
            self.finder = EventLocaliser(self.model, self.mesh, batch_size, cells, density)

    def frozen(self, abstract: Variables, may_quantise: bool = False) -> Variables:
        """Returns the collections that no checkpoint holds, FROZEN and PROMPT, on the devices."""
        variables: Variables = {}
        is_int8 = may_quantise and self.family.components.precision == "int8"
        kernels = getattr(self.model.decoder, "kernels", {}) if is_int8 else {}
        if FROZEN in abstract and self.workdir and self.workdir.frozen.exists():
            stored = jax.tree.map(pack, read_arrays(self.workdir.frozen))
            variables[FROZEN] = narrowed(stored, kernels, "int8")
        elif FROZEN in abstract:
            variables[FROZEN] = self.family.quantised(kernels) if kernels else self.family.frozen()
        if PROMPT in abstract and isinstance(self.vocabulary, Replies):
            variables[PROMPT] = {"decoder": self.vocabulary.prompt_arrays()}
        return _put(variables, abstract)

    def replies_to(self, prompt: str) -> Replies:
        """Returns the vocabulary of a prompt's replies, or refuses the prompt."""
        if not isinstance(self.family, VlmFamily):
            raise InputError("This is not a video-language model, so it takes no prompt.")
        refuse_if(
            not (isinstance(prompt, str) and prompt.strip()),
            f"The prompt must be some text, such as 'Is there smoke?', not {prompt!r}.",
        )
        refuse_if(
            re.search(r"[\ud800-\udfff]", prompt),
            f"The prompt {prompt!a} holds bytes that are not UTF-8. Type it again without them.",
        )
        return self.family.vocabulary(self.vocabulary, prompt.strip())

    def restore(
        self, checkpoint: str | int = "best", may_quantise: bool = True
    ) -> tuple[int, Variables]:
        """Returns the step and the variables of a checkpoint: "best", "latest" or a step.

        Variables that will be trained or written out must not be quantised.
        """
        init = partial(self.model.init, method="all_parts")
        shapes = jax.eval_shape(init, jax.random.key(0), *self.family.blank_batch())
        abstract = place(shapes, self.mesh)
        step, variables = self._stored(str(checkpoint), checkpointed(abstract))
        return step, variables | self.frozen(abstract, may_quantise)

    def _stored(self, checkpoint: str, abstract: Variables) -> tuple[int, Variables]:
        workdir = self.workdir
        if not (workdir and self.family.components.provenance.trained):
            refuse_if(checkpoint not in ("best", "latest", "0"), "This model has no checkpoints.")
            return 0, {}
        if not workdir.exported.exists():
            from capera_jax.weights.checkpoints import Checkpoints  # Orbax is slow to import.

            return Checkpoints(workdir.checkpoints).variables(checkpoint, abstract)
        stored = to_float32(read_arrays(workdir.exported))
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
    def put_like(x: Any, like: Any) -> Any:
        if isinstance(x, Int8Kernel):
            whole = replicated(like.sharding.mesh)
            return Int8Kernel(put(x.values, like.sharding), put(x.scale, whole))
        return put(x, like.sharding)

    wanted = {name: abstract[name] for name in variables}
    return jax.tree.map(put_like, variables, wanted, is_leaf=lambda x: isinstance(x, Int8Kernel))


def make_search(decode: DecodeSettings, vocabulary: Vocabulary) -> Search:
    """Returns the search that the `decode` settings ask for, with this vocabulary's tokens."""
    usable = len(vocabulary) - len(vocabulary.suppressed_tokens)
    if decode.beam_size > usable:
        raise InputError(f"decode.beam_size must not exceed the vocabulary's {usable} pieces.")
    return Search(
        start=vocabulary.start,
        end=vocabulary.end,
        beam_size=decode.beam_size,
        max_length=decode.max_length,
        length_penalty=decode.length_penalty,
        banned=vocabulary.suppressed_tokens,
        avoided=vocabulary.avoided,
        stops=vocabulary.stops,
        samples=decode.consensus,
        temperature=decode.temperature,
    )
