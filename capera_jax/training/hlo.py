"""Reads the text of a compiled program (XLA's HLO): what it runs, and how often."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

COLLECTIVES = ("all-reduce", "all-gather", "reduce-scatter", "all-to-all", "collective-permute")

_COMPUTATION = re.compile(r"^(ENTRY )?%([\w.-]+) .*\{\n((?:.+\n)*?)\}", re.MULTILINE)
_INSTRUCTION = re.compile(r"^ +(?:ROOT )?%([\w.-]+) = (.*?) ([a-z][\w-]*)\((.*)$", re.MULTILINE)
_ARRAY = re.compile(r"(pred|[a-z]+\d+\w*)\[([\d,]*)\]")
# The attributes by which each instruction that runs other computations names them.
_CALLS = {
    "while": re.compile(r"body=(%[\w.-]+)"),
    "call": re.compile(r"to_apply=(%[\w.-]+)"),
    "async-start": re.compile(r"calls=(%[\w.-]+)"),
    "conditional": re.compile(r"(?:true|false|branch)_computations?=(%[\w.-]+|\{.*?\})"),
}


class ArrayType(NamedTuple):
    """The dtype and the shape of one of an instruction's results."""

    dtype: str  # In XLA's spelling, such as bf16.
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        """The array's size in bytes."""
        bits = re.search(r"\d+", self.dtype)
        return math.prod(self.shape) * (int(bits[0]) if bits else 8) // 8


class WhileLoop(NamedTuple):
    """A loop in the program, and the number of times that its body runs."""

    name: str
    trips: int | None  # It is None if the data decides.


class Instruction(NamedTuple):
    """One operation of the program."""

    name: str
    opcode: str
    results: tuple[ArrayType, ...]
    text: str  # Its operands and attributes.
    loops: tuple[WhileLoop, ...]  # The loops that it lies in, the outermost first.

    @property
    def runs(self) -> int:
        """How often one call of the program runs it. A loop of unknown length counts once."""
        return math.prod(loop.trips or 1 for loop in self.loops)

    @property
    def collective(self) -> str | None:
        """The kind of collective whose results it delivers, if any."""
        kind = self.opcode.removesuffix("-done")
        return kind if kind in COLLECTIVES else None


def instructions(hlo: str) -> list[Instruction]:
    """Returns what the program runs, loops and branches included. A fusion is one instruction."""
    computations = _COMPUTATION.findall(hlo)
    bodies = {name: body for _, name, body in computations}

    def visit(computation: str, loops: tuple[WhileLoop, ...]) -> Iterator[Instruction]:
        for name, results, opcode, text in _INSTRUCTION.findall(bodies[computation]):
            yield Instruction(name, opcode, _array_types(results), text, loops)
            if opcode in _CALLS:
                inside = (*loops, WhileLoop(name, _trips(text))) if opcode == "while" else loops
                for called in re.findall(r"%([\w.-]+)", " ".join(_CALLS[opcode].findall(text))):
                    yield from visit(called, inside)

    [entry] = [name for is_entry, name, _ in computations if is_entry]
    return list(visit(entry, ()))


def traffic(run: Iterable[Instruction]) -> dict[str, int]:
    """Returns the bytes that each kind of collective delivers to one device in one call."""
    delivered: Counter[str] = Counter()
    for instruction in run:
        if kind := instruction.collective:
            delivered[kind] += instruction.runs * sum(x.nbytes for x in instruction.results)
    return dict(delivered)


def _array_types(results: str) -> tuple[ArrayType, ...]:
    return tuple(
        ArrayType(dtype, tuple(int(size) for size in sizes.split(",") if size))
        for dtype, sizes in _ARRAY.findall(results)
    )


def _trips(attributes: str) -> int | None:
    known = re.search(r'"known_trip_count":\{"n":"(\d+)"', attributes)
    return int(known[1]) if known else None
