"""Times our code and a peer in turn, so that both meet the same load on the machine."""

import resource
import statistics
import sys
import time
from collections.abc import Callable

Work = Callable[[], object]  # Must return only once the work is finished.


def seconds(work: Work) -> float:
    """Returns how long one call of `work` takes."""
    time.sleep(0.25)  # Lets the other side's spinning threads go to sleep.
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_memory_gb(usage: resource.struct_rusage | None = None) -> float:
    """Returns the most memory that a process has held so far, by default this process."""
    unit = 1 if sys.platform == "darwin" else 1024
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * unit / 1e9


def race(
    make_ours: Callable[[], Work], make_peer: Callable[[], Work], rounds: int = 7
) -> dict[str, float]:
    """Returns each side's median time after a warm-up, and `ratio`, the peer's time over ours.

    Compile time is our first call's time less a later call's. Peak memory is that of the whole
    process, read before the peer is built.
    """
    ours = make_ours()
    first = seconds(ours)
    memory = peak_memory_gb()
    peer = make_peer()
    peer()
    times = [(seconds(ours), seconds(peer)) for _ in range(rounds)]
    our_time, peer_time = (statistics.median(side) for side in zip(*times, strict=True))
    return {
        "seconds": our_time,
        "peer_seconds": peer_time,
        "ratio": peer_time / our_time,
        "compile_seconds": max(first - our_time, 0),
        "peak_memory_gb": memory,
    }
