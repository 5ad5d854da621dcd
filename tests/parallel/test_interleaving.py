"""Generators that run ahead on threads keep their order, their errors and a bound on memory."""

import subprocess
import sys
import threading
import time

import pytest

from capera_jax.parallel import interleaving
from capera_jax.parallel.interleaving import Producer, chain_ahead

MEGABYTE = 1 << 20


def producer(items, **fields):
    return Producer((item for item in items), lambda item: MEGABYTE, lambda: None, **fields)


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("room", [0, 5])
def test_items_come_in_order_and_only_a_few_are_made_ahead(threads, room):
    made, lengths = [], [7, 0, 30, 1, 12] * 10

    def numbered(file):
        for number in range(lengths[file]):
            made.append(number)
            yield file, number

    producers = (producer(numbered(file), inline=file % 7 == 3) for file in range(len(lengths)))
    taken = []
    for item in chain_ahead(producers, threads, room * MEGABYTE):
        taken.append(item)
        time.sleep(0 if len(taken) % 50 else 0.01)  # The threads have time to run away.
        assert len(made) - len(taken) <= room + threads + 1
    assert taken == [(file, n) for file, length in enumerate(lengths) for n in range(length)]


def test_an_error_comes_after_the_items_before_it():
    items = chain_ahead([producer("ab"), producer(1 / n for n in (1, 0))], 2, 9 * MEGABYTE)
    assert [next(items) for _ in range(3)] == ["a", "b", 1]
    with pytest.raises(ZeroDivisionError):
        next(items)


def test_only_an_inline_producer_runs_on_the_callers_thread():
    def where():
        yield threading.current_thread()

    ahead, inline = chain_ahead([producer(where()), producer(where(), inline=True)], 2, MEGABYTE)
    assert inline is threading.current_thread() and ahead is not inline


def test_large_files_are_not_begun_far_ahead():
    begun = []

    def producers():
        for number in range(9):
            begun.append(number)
            yield producer([number], file_bytes=interleaving.MOST_FILE_BYTES * 2 // 3)

    assert [len(begun) - number for number in chain_ahead(producers(), 2, MEGABYTE)] == [2] * 8 + [
        1
    ]


def test_a_program_ends_though_it_has_not_taken_all_the_items():
    program = """
import itertools
from capera_jax.parallel.interleaving import Producer, chain_ahead
items = chain_ahead([Producer((n for n in itertools.count()), lambda n: 1, lambda: None)], 2, 1)
print(next(items))
"""
    assert subprocess.check_output([sys.executable, "-c", program], timeout=60).strip() == b"0"


def test_items_that_are_abandoned_may_be_collected_on_a_thread_that_makes_them():
    in_use, abandoned, collected, holder = (
        threading.Lock(),
        threading.Event(),
        threading.Event(),
        [],
    )

    def reading():
        yield 1
        with in_use:
            abandoned.wait()
            holder.clear()  # The last reference goes here, as it may when the collector runs.
        collected.set()

    holder.append(chain_ahead([Producer(reading(), int, in_use.acquire)], 1, 9 * MEGABYTE))
    assert next(holder[0]) == 1
    abandoned.set()
    assert collected.wait(30)
