"""A sequence whose members are made when they are asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class LazySequence(Sequence[T]):
    """Holds `make(number)` for each number. A list of a million captions would take gigabytes."""

    make: Callable[[int], T]
    numbers: range | np.ndarray

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return LazySequence(self.make, self.numbers[place])
        return self.make(int(self.numbers[place]))

    def __iter__(self) -> Iterator[T]:
        return map(self.make, map(int, self.numbers))
