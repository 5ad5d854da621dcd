"""Keeps a Ray actor on every part of a cluster that can hold one, while work is waiting."""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, TypeVar

import ray

T = TypeVar("T")
Actor = Any
# It yields each call that it waits for, and goes on when that is done. So one thread, which owns
# the catalogue's connection, serves all the actors.
Routine = Generator[ray.ObjectRef, None, Any]

SPARES = 8  # So many more actors wait for room. They make an autoscaler add nodes, and fill those.
WATCH_SECONDS = 2.0


class ActorPool(Generic[T]):
    """Gives each item in turn to the first actor that is free. Ray places and restarts them."""

    def __init__(self, create: Callable[[], Actor], capacity: int, items: Iterable[T]) -> None:
        """`capacity` is how many actors the cluster holds now. It only speeds up the start."""
        self._create, self._capacity, self.waiting = create, capacity, deque(items)
        self._starting, self._busy, self._watched = set[Actor](), set[Actor](), set[Actor]()
        self._routines: dict[ray.ObjectRef, Routine] = {}

    def run(self, work: Callable[[Actor, T], Routine], watch: Callable[[Actor], Routine]) -> None:
        """Returns when `work` has had every item. Now and then, `watch` gets each busy actor.

        `work` returns whether its actor is fit to go on.
        """
        next_watch = time.monotonic() + WATCH_SECONDS
        try:
            while self.waiting or self._busy:
                self._scale(work)
                done, _ = ray.wait(list(self._routines), timeout=WATCH_SECONDS)
                for call in done:
                    self._resume(self._routines.pop(call))
                if time.monotonic() > next_watch:
                    next_watch = time.monotonic() + WATCH_SECONDS
                    for actor in self._busy - self._watched:
                        self._resume(self._watch(actor, watch))
        finally:
            for actor in self._starting | self._busy:
                ray.kill(actor)

    def _scale(self, work: Callable[[Actor, T], Routine]) -> None:
        """An actor with nothing to do is ended, since that of a lost node may need its room."""
        room = max(self._capacity - len(self._busy), 0)
        while len(self._starting) < min(room + SPARES, len(self.waiting)):
            self._resume(self._serve(self._create(), work))
        while self._starting and not self.waiting:
            ray.kill(self._starting.pop())

    def _resume(self, routine: Routine) -> None:
        if (call := next(routine, None)) is not None:
            self._routines[call] = routine

    def _serve(self, actor: Actor, work: Callable[[Actor, T], Routine]) -> Routine:
        self._starting.add(actor)
        yield (ready := actor.__ray_ready__.remote())
        if actor not in self._starting:
            return
        ray.get(ready)
        self._starting.remove(actor)
        self._busy.add(actor)
        is_fit = True
        while self.waiting and is_fit:
            is_fit = yield from work(actor, self.waiting.popleft())
        self._busy.remove(actor)
        ray.kill(actor)

    def _watch(self, actor: Actor, watch: Callable[[Actor], Routine]) -> Routine:
        self._watched.add(actor)
        with contextlib.suppress(ray.exceptions.RayError):  # Its work meets the same failure.
            yield from watch(actor)
        self._watched.remove(actor)
