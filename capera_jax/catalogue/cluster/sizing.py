"""Divides the nodes of a cluster into workers: one for each accelerator, or group of cores."""

from collections.abc import Mapping, Sequence

Node = Mapping[str, float]  # A node's resources, by Ray's names.

ACCELERATORS = ("GPU", "TPU")
CORES = 4  # Several small workers use a CPU better than a large one, but each holds the models.
WORKER_BYTES = 6 << 30


def worker_resources(nodes: Sequence[Node], asked: Mapping[str, int]) -> dict[str, int]:
    """Returns what each worker takes. It is what the user asked for, completed from the nodes."""
    present = [name for name in ACCELERATORS if any(node.get(name) for node in nodes)]
    resources = dict(asked) or dict.fromkeys(present[:1], 1)
    if "CPU" in resources:
        return resources
    suitable = [node for node in nodes if all(node.get(x, 0) >= resources[x] for x in resources)]
    if not any(node.get("CPU") for node in suitable):  # An autoscaler has yet to add them.
        return resources | {"CPU": CORES}
    if has_accelerator(resources):
        cores = min(node.get("CPU", 0) // capacity([node], resources) for node in suitable)
        return resources | {"CPU": int(cores)}
    largest = max(suitable, key=lambda node: node.get("CPU", 0))
    fit_in_memory = max(largest.get("memory", 0) // WORKER_BYTES, 1)
    cores = max(CORES, -(-largest["CPU"] // fit_in_memory))
    return resources | {"CPU": int(min(cores, largest["CPU"]))}


def has_accelerator(resources: Mapping[str, int]) -> bool:
    """Returns whether a worker with these resources has a GPU or a TPU."""
    return any(name in resources for name in ACCELERATORS)


def capacity(nodes: Sequence[Node], resources: Mapping[str, int]) -> int:
    """Returns how many such workers the nodes hold."""
    taken = {name: amount for name, amount in resources.items() if amount}
    return int(sum(min(node.get(name, 0) // taken[name] for name in taken) for node in nodes))
