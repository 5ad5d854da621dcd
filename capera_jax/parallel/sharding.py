"""The mesh, and where each array lies on it. One device is a mesh of one."""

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

# The one table of axis names: which axes of the mesh cut a batch, and which a model's sizes.
BATCH_AXES = ("data", "fsdp")
MESH_AXES = {"embed": "fsdp", "heads": "tensor", "mlp": "tensor", "vocab": "tensor"}
MOST_UNSHARDED = 0.15  # Of the parameters, before a mesh is warned of.
T = TypeVar("T")
log = logging.getLogger(__name__)


class HostShard(NamedTuple):
    """A batch's rows are cut into equal shards, and a host reads only some of them."""

    shards: int = 1
    own: tuple[int, ...] = (0,)

    def rows(self, count: int) -> list[int]:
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
    """This host's devices alone, for work that the hosts divide among them."""
    return Mesh(np.reshape(jax.local_devices(), (-1, 1, 1)), (*BATCH_AXES, "tensor"))


def batch_shards(mesh: Mesh) -> int:
    """Into how many parts a batch is cut."""
    return math.prod(mesh.shape[axis] for axis in BATCH_AXES)


def host_shard(mesh: Mesh) -> HostShard:
    """The parts that this host's devices hold."""
    groups, here = mesh.devices.reshape(batch_shards(mesh), -1), set(jax.local_devices())
    return HostShard(len(groups), tuple(i for i, group in enumerate(groups) if here & set(group)))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def batch_sharding(mesh: Mesh, axis: int = 0) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(*[None] * axis, BATCH_AXES))


def put(tree: Any, sharding: jax.sharding.Sharding) -> Any:
    """Puts on the devices what every host has whole. Each device gets only its own part."""

    def put_leaf(x: Any) -> jax.Array:
        if isinstance(x, jax.Array) or sharding.is_fully_addressable:
            return jax.device_put(x, sharding)
        return jax.make_array_from_callback(np.shape(x), sharding, np.asarray(x).__getitem__)

    return jax.tree.map(put_leaf, tree)


def put_host_shard(tree: Any, mesh: Mesh, axis: int = 0) -> Any:
    """Joins the hosts' shares of a batch, without moving any between them."""
    sharding, share = batch_sharding(mesh, axis), host_shard(mesh)

    def put_leaf(x: np.ndarray) -> jax.Array:
        shape = list(x.shape)
        shape[axis] = shape[axis] // len(share.own) * share.shards
        return jax.make_array_from_process_local_data(sharding, x, tuple(shape))

    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return jax.tree.map(put_leaf, tree)


def to_host(tree: Any) -> Any:
    """The whole arrays, on every host. All hosts must ask."""

    def fetch(x: Any) -> np.ndarray:
        if isinstance(x, jax.Array) and not (x.is_fully_addressable or x.is_fully_replicated):
            return multihost_utils.process_allgather(x, tiled=True)
        return jax.device_get(x)

    return jax.tree.map(fetch, tree)


def warn_of_misfits(abstract: Any, mesh: Mesh) -> None:
    """Says so if a mesh axis divides too few of the sizes that it is meant to."""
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
    return jax.tree.map(lambda leaf: leaf.sharding, placed)


def nbytes(tree: Any) -> int:
    """Returns the size of a tree of arrays, or of their shapes."""
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(tree))


def nbytes_on_one_device(placed: Any) -> int:
    """Returns how much of a tree of sharded arrays, or of their shapes, each device holds."""
    leaves = jax.tree.leaves(placed)
    return sum(math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize for x in leaves)


def round_up(number: int, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple


def power_of_two(number: int) -> int:
    """The least power of two that is at least `number`."""
    return 1 << max(number - 1, 0).bit_length()


def batches_of_one_size(
    items: Iterable[T], most: int, shards: int
) -> Iterator[tuple[list[T], int]]:
    """Each batch, and the rows to pad it to. The first decides those, so one program serves all."""
    stream = iter(items)
    batch = list(itertools.islice(stream, most))
    size = round_up(min(most, power_of_two(len(batch))), shards)
    while batch:
        yield batch, size
        batch = list(itertools.islice(stream, size))
