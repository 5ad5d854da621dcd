"""The consecutive DNC in plain NumPy and float64, one video and one slot at a time."""

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def oneplus(x):
    return 1 + np.log(1 + np.exp(x))


def softmax(x):
    return np.exp(x) / np.exp(x).sum()


def lookup(matrix, key, strength):
    cosines = [key @ row / np.sqrt((key @ key + 1e-6) * (row @ row + 1e-6)) for row in matrix]
    return softmax(strength * np.array(cosines))


def empty_memory(slots, width, heads):
    shapes = [(slots, width), slots, slots, (slots, slots), slots, (heads, slots), (heads, width)]
    return [np.zeros(shape) for shape in shapes]


def memory_step(state, interface):
    """One step of Graves et al. 2016. The state is in the order of Kim et al.'s Eq. 13."""
    matrix, usage, precedence, links, write, read, _ = state
    (slots, width), heads = matrix.shape, len(read)
    values = iter(np.asarray(interface, np.float64))

    def take(*shape):
        return np.array([next(values) for _ in np.ndindex(shape)]).reshape(shape)

    read_keys, read_strengths = take(heads, width), oneplus(take(heads))
    write_key, write_strength = take(width), oneplus(take())
    erase, vector = sigmoid(take(width)), take(width)
    free, allocation_gate, write_gate = sigmoid(take(heads)), sigmoid(take()), sigmoid(take())
    modes = [softmax(take(3)) for _ in range(heads)]

    retention = np.prod([1 - free[h] * read[h] for h in range(heads)], axis=0)
    usage = (usage + write - usage * write) * retention
    allocation, left_over = np.zeros(slots), 1.0
    for slot in np.argsort(usage, kind="stable"):
        allocation[slot] = (1 - usage[slot]) * left_over
        left_over *= usage[slot]
    content = lookup(matrix, write_key, write_strength)
    write = write_gate * (allocation_gate * allocation + (1 - allocation_gate) * content)
    matrix = matrix * (1 - np.outer(write, erase)) + np.outer(write, vector)
    links = links.copy()
    for i, j in np.ndindex(slots, slots):
        if i != j:
            links[i, j] = (1 - write[i] - write[j]) * links[i, j] + write[i] * precedence[j]
    precedence = (1 - write.sum()) * precedence + write
    read = np.array(
        [
            modes[h][0] * links.T @ read[h]
            + modes[h][1] * lookup(matrix, read_keys[h], read_strengths[h])
            + modes[h][2] * links @ read[h]
            for h in range(heads)
        ]
    )
    return [matrix, usage, precedence, links, write, read, read @ matrix]


def encode(model, params, events):
    """Each event's vector for one video, and the last memory."""
    p = {name: np.asarray(value, np.float64) for name, value in params.items()}
    kernel = np.concatenate([p["input_kernel"], p["gates_kernel"]])
    state, outputs = None, []

    def reads():
        sizes = np.sqrt(np.mean(state[-1] ** 2, axis=1, keepdims=True) + 1e-4)
        return (state[-1] / sizes if model.normalise_reads else state[-1]).ravel()

    for event in events:
        if state is None or not model.context:
            state = empty_memory(model.slots, model.slot_width, model.read_heads)
        cell = hidden = np.zeros(model.controller)
        for features in event:
            x = np.concatenate([features, reads(), hidden])
            i, f, g, o = np.split(x @ kernel + p["gates_bias"], 4)
            cell = sigmoid(f + 1) * cell + sigmoid(i) * np.tanh(g)
            hidden = sigmoid(o) * np.tanh(cell)
            state = memory_step(state, hidden @ p["interface_kernel"] + p["interface_bias"])
        outputs.append(np.concatenate([reads(), hidden]) @ p["output_kernel"])
    return np.array(outputs), state
