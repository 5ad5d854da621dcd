"""Runs a backbone that is not trained, to turn frames into features."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float

from capera_jax.media.sampling import ClipFrames
from capera_jax.models.backbone import Backbone
from capera_jax.nn.variables import Variables
from capera_jax.parallel.batching import fixed_batches, is_one_cpu
from capera_jax.parallel.sharding import batch_sharding, batch_shards, host_mesh, replicated
from capera_jax.parallel.threads import read_ahead

ONE_SHAPE = (32,)  # A data set uses one batch size, so that no feature depends on its batch.


class FrozenBackbone:
    """Runs a backbone on this host's devices. The weights are loaded when first needed."""

    def __init__(self, module: Any, load: Callable[[], Variables]) -> None:
        self._load = load
        self._frames_apart = getattr(module, "frames_apart", False)
        # Only our own modules get single frames. A registered one is promised whole clips.
        self._per_frame = isinstance(module, Backbone) and module.per_frame

        def frozen_backbone(variables: Variables, clips: jax.Array) -> jax.Array:
            return module.apply(variables, clips).astype(jnp.float32)

        self._apply = jax.jit(frozen_backbone)

    @cached_property
    def mesh(self) -> Mesh:
        """This host's devices, which are not opened until they are needed."""
        return host_mesh()

    @cached_property
    def variables(self) -> Variables:
        """The backbone's variables, with a whole copy on each of this host's devices."""
        return jax.device_put(self._load(), replicated(self.mesh))

    def __call__(
        self, clips: Iterable[ClipFrames], per_device: Sequence[int] = ONE_SHAPE
    ) -> Iterator[Float[np.ndarray, "tokens width"]]:
        """Yields each clip's features. A device takes up to one of `per_device` clips at a time.

        The module is compiled at most once for each of those counts.
        """
        if self._frames_apart or self._per_frame:
            return self._each_frame_once(clips, per_device)
        return self._in_batches(clips, per_device)

    def _side_by_side(self, frames: Iterable[ClipFrames]) -> Iterator[np.ndarray]:
        """Encodes two frames at a time, so that one's products overlap the other's norms."""
        variables = self.variables
        return read_ahead(lambda one: np.asarray(self._apply(variables, one[None]))[0], frames, 2)

    def _each_frame_once(
        self, clips: Iterable[ClipFrames], per_device: Sequence[int]
    ) -> Iterator[np.ndarray]:
        """Encodes a repeated frame once. Photos and very short clips repeat their frames."""
        stream = iter(clips)
        if (first := next(stream, None)) is None:
            return
        waiting: deque[np.ndarray] = deque()  # Each maps a clip's frames to its distinct ones.

        def distinct_frames() -> Iterator[ClipFrames]:
            for clip in itertools.chain([first], stream):
                is_new = np.array([True, *(clip[1:] != clip[:-1]).any(axis=(1, 2, 3))])
                waiting.append(is_new.cumsum() - 1)
                yield from clip[is_new, None]

        if self._frames_apart and is_one_cpu(self.mesh):
            encoded = self._side_by_side(distinct_frames())
        else:
            encoded = self._in_batches(distinct_frames(), [n * len(first) for n in per_device])
        for tokens in encoded:
            places = waiting.popleft()
            distinct = [tokens, *itertools.islice(encoded, places[-1])]
            yield np.concatenate([distinct[place] for place in places])

    def _in_batches(
        self, clips: Iterable[ClipFrames], per_device: Sequence[int]
    ) -> Iterator[np.ndarray]:
        for batch, places in fixed_batches(clips, per_device, batch_shards(self.mesh)):
            frames = jax.device_put(batch, batch_sharding(self.mesh))
            yield from jax.device_get(self._apply(self.variables, frames))[places]
