"""Starts a command's work again when it meets a damaged entry of the cache."""

import functools
import logging
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

from capera_jax.errors import CaperaError, DamagedCache

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)


def retry_on_corrupt_cache(work: Callable[P, T]) -> Callable[P, T]:
    """Decorates work that makes what its cache lacks, and resumes from what it has saved."""

    @functools.wraps(work)
    def retrying(*args: P.args, **kwargs: P.kwargs) -> T:
        seen = set()
        while True:
            try:
                return work(*args, **kwargs)
            except DamagedCache as error:
                if jax.process_count() > 1:  # The other hosts may not know of it.
                    raise CaperaError(f"{error} Run the same command again.") from error
                if str(error) in seen:
                    raise CaperaError(f"{error} Delete it, and check its disk.") from error
                seen.add(str(error))
                log.warning("%s It is made again.", error)

    return retrying
