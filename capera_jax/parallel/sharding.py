"""Builds the device mesh, and shards arrays over it. One device is a mesh of one."""

import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import flax.linen as nn
import jax
import numpy as np
from jax.experimental import mesh_utils, multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from capera_jax.errors import InputError

# These say which mesh axes shard a batch, and which shard each of a model's logical axes.
BATCH_AXES = ("data", "fsdp")
MESH_AXES = {"embed": "fsdp", "heads": "tensor", "mlp": "tensor", "vocab": "tensor"}
MOST_UNSHARDED = 0.15  # A mesh that leaves a larger share of the parameters whole gets a warning.
T = TypeVar("T")
log = logging.getLogger(__name__)


class HostShard(NamedTuple):
    """Says into how many equal shards a batch is cut, and which of them this host reads."""

    shards: int = 1
    own: tuple[int, ...] = (0,)

    def rows(self, count: int) -> list[int]:
        """Returns this host's row numbers in a batch of `count` rows."""
        size = count // self.shards
        return [shard * size + row for shard in self.own for row in range(size)]


def make_mesh(
    data: int = -1, fsdp: int = 1, tensor: int = 1, devices: Sequence[jax.Device] | None = None
) -> Mesh:
    """Lays all devices out as data x fsdp x tensor. One size may be -1: the remaining devices."""
    devices = devices or jax.devices()
    count, sizes = len(devices), [data, fsdp, tensor]
    if sizes.count(-1) == 1:
        others = math.prod(size for size in sizes if size != -1)
        sizes[sizes.index(-1)] = count // max(others, 1)
    if min(sizes) < 1 or math.prod(sizes) != count:
        divisors = ", ".join(str(n) for n in range(1, count + 1) if count % n == 0)
        raise InputError(
            f"mesh.data x mesh.fsdp x mesh.tensor is {data} x {fsdp} x {tensor}, which does not "
            f"fit the {count} device(s) here.\nLeave one of them at -1, and make the product of "
            f"the others one of: {divisors}."
        )
    grid = mesh_utils.create_device_mesh(sizes, devices, allow_split_physical_axes=True)
    return Mesh(grid, (*BATCH_AXES, "tensor"))


def host_mesh() -> Mesh:
    """Returns a mesh of this host's devices, for work that the hosts divide among them."""
    return Mesh(np.reshape(jax.local_devices(), (-1, 1, 1)), (*BATCH_AXES, "tensor"))


def batch_shards(mesh: Mesh) -> int:
    """Returns the number of shards into which a batch is cut."""
    return math.prod(mesh.shape[axis] for axis in BATCH_AXES)


def host_shard(mesh: Mesh) -> HostShard:
    """Returns the shards of a batch that this host's devices hold."""
    groups, here = mesh.devices.reshape(batch_shards(mesh), -1), set(jax.local_devices())
    return HostShard(len(groups), tuple(i for i, group in enumerate(groups) if here & set(group)))


def replicated(mesh: Mesh) -> NamedSharding:
    """Returns the sharding that gives every device a whole copy."""
    return NamedSharding(mesh, PartitionSpec())


def batch_sharding(mesh: Mesh, axis: int = 0) -> NamedSharding:
    """Returns the sharding of an array whose batch axis is `axis`."""
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, BATCH_AXES))


def put(tree: Any, sharding: jax.sharding.Sharding) -> Any:
    """Shards arrays of which every host has a whole copy. Each device gets only its part."""

    def put_leaf(x: Any) -> jax.Array:
        if isinstance(x, jax.Array) or sharding.is_fully_addressable:
            return jax.device_put(x, sharding)
        return jax.make_array_from_callback(np.shape(x), sharding, np.asarray(x).__getitem__)

    return jax.tree.map(put_leaf, tree)


def put_host_shard(tree: Any, mesh: Mesh, axis: int = 0) -> Any:
    """Makes a global batch from each host's rows, without moving any between hosts."""
    sharding, share = batch_sharding(mesh, axis), host_shard(mesh)

    def put_leaf(x: np.ndarray) -> jax.Array:
        shape = list(x.shape)
        shape[axis] = shape[axis] // len(share.own) * share.shards
        return jax.make_array_from_process_local_data(sharding, x, tuple(shape))

    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.tree.map(put_leaf, tree)


def to_host(tree: Any) -> Any:
    """Returns the whole arrays as NumPy arrays. Every host must call it."""

    def fetch(x: Any) -> np.ndarray:
        if isinstance(x, jax.Array) and not (x.is_fully_addressable or x.is_fully_replicated):
            return multihost_utils.process_allgather(x, tiled=True)
        return jax.device_get(x)

    return jax.tree.map(fetch, tree)


def warn_of_misfits(abstract: Any, mesh: Mesh) -> None:
    """Warns if a mesh axis leaves many parameters whole, since it does not divide their sizes."""
    leaves = jax.tree.leaves(abstract, is_leaf=lambda x: isinstance(x, nn.Partitioned))
    for axis in ("fsdp", "tensor"):
        sizes = [
            (size, leaf.value.size)
            for leaf in leaves
            if isinstance(leaf, nn.Partitioned)
            for name, size in zip(leaf.names, leaf.value.shape, strict=True)
            if MESH_AXES.get(name or "") == axis
        ]
        total = sum(count for _, count in sizes) or 1  # Registered modules may name no axes.
        divisors = [n for n in range(1, mesh.size + 1) if mesh.size % n == 0]
        unsharded = {n: sum(count for size, count in sizes if size % n) / total for n in divisors}
        if (share := unsharded[mesh.shape[axis]]) > MOST_UNSHARDED:
            fitting = ", ".join(str(n) for n in divisors if unsharded[n] <= MOST_UNSHARDED)
            log.warning(
                f"mesh.{axis}={mesh.shape[axis]} does not divide the sizes of {share:.0%} of the "
                f"parameters, so those are not sharded along it. These values fit: {fitting}."
            )


def place(abstract: Any, mesh: Mesh) -> Any:
    """Turns a tree of shapes, some with logical axis names, into shapes with shardings."""

    def place_leaf(leaf: Any) -> jax.ShapeDtypeStruct:
        array = nn.unbox(leaf)
        names = leaf.names if isinstance(leaf, nn.Partitioned) else [None] * array.ndim
        axes = [MESH_AXES.get(name or "") for name in names]
        # A size that the data dictates, such as 500 features, may not divide: it stays whole.
        spec = [
            axis if axis and size % mesh.shape[axis] == 0 else None
            for axis, size in zip(axes, array.shape, strict=True)
        ]
        sharding = NamedSharding(mesh, PartitionSpec(*spec))
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

    return jax.tree.map(place_leaf, abstract, is_leaf=lambda x: isinstance(x, nn.Partitioned))


def shardings(placed: Any) -> Any:
    """Returns the sharding of each leaf of a tree."""
    return jax.tree.map(lambda leaf: leaf.sharding, placed)


def nbytes(tree: Any) -> int:
    """Returns the size of a tree of arrays, or of their shapes."""
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def nbytes_on_one_device(placed: Any) -> int:
    """Returns how much of a tree of sharded arrays, or of their shapes, each device holds."""
    leaves = jax.tree.leaves(placed)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)


def round_up(number: int, multiple: int) -> int:
    """Returns the least multiple that is at least `number`."""
    return math.ceil(number / multiple) * multiple


def power_of_two(number: int) -> int:
    """Returns the least power of two that is at least `number`."""
    return 1 << max(number - 1, 0).bit_length()


def batches_of_one_size(
    items: Iterable[T], most: int, shards: int
) -> Iterator[tuple[list[T], int]]:
    """Yields batches with the size to pad them to. It never changes, so one program serves all."""
    stream = iter(items)
    batch = list(itertools.islice(stream, most))
    size = round_up(min(most, power_of_two(len(batch))), shards)
    while batch:
        yield batch, size
        batch = list(itertools.islice(stream, size))
