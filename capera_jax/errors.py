"""The package's own errors. Each names the thing, the cause and the way out."""

import contextlib
import errno
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

# Other failures of I/O may pass, so they keep the exit status after which a launcher tries again.
WRONG_PATH = ("ENOENT", "EEXIST", "EISDIR", "ENOTDIR", "ENAMETOOLONG", "ELOOP")
NOT_ALLOWED = ("EACCES", "EPERM", "EROFS")
# Control characters, line breaks, overrides of the text's direction, bytes that are not UTF-8,
# and the two that XML forbids besides.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


class CaperaError(Exception):
    """A failure that its message explains, so the command line shows no traceback."""

    exit_status = 1


class InputError(CaperaError):
    """A mistake in a file, a flag or a config, which the user can mend."""

    exit_status = 2


class MediaError(InputError):
    """One video, photo or feature file cannot be read; the others may be fine."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class RunStopped(CaperaError):
    """The run cannot go on, and starting it again will not help."""

    exit_status = 4


class DamagedCheckpoint(RunStopped):
    """A checkpoint's files are not as they were written."""


class DamagedCache(CaperaError):
    """An entry could not be read and has been dropped, so that the next try makes it again."""


class Terminated(CaperaError):
    """The run was asked to stop, and saved its state first."""

    exit_status = 143


def tells_of_full_disk(message: object) -> bool:
    """ArrayRecord and TensorStore pass on only the system's words."""
    return any(words in str(message) for words in ("No space left on device", "quota exceeded"))


def explained(error: BaseException) -> CaperaError | None:
    """The error as one of ours, if the user can do something about it."""
    if isinstance(error, CaperaError):
        return error
    name, code = getattr(error, "filename", None), errno.errorcode.get(getattr(error, "errno", 0))
    if tells_of_full_disk(error) or code in ("ENOSPC", "EDQUOT"):
        return RunStopped(
            f"The disk{f' that holds {name}' if name else ''} is full. What was saved before is "
            "kept: make room, and run the same command again."
        )
    if isinstance(error, OSError) and name and code in WRONG_PATH + NOT_ALLOWED:
        return InputError(f"{name}: {error.strerror}.")
    return None


@contextlib.contextmanager
def translate_errors() -> Iterator[None]:
    """Raises what can be explained as one of ours."""
    try:
        yield
    except Exception as error:
        if (known := explained(error)) and known is not error:
            raise known from error
        raise


@contextlib.contextmanager
def defer_media_error(items: Iterable[T]) -> Iterator[Iterator[T]]:
    """The items up to a damaged place. Its error is raised once the block has used them."""
    damage = []

    def readable() -> Iterator[T]:
        try:
            yield from items
        except MediaError as error:
            damage.append(error)

    yield readable()
    if damage:
        raise damage[0]


def damaged(path: object) -> InputError:
    """For a file of a workdir or an export, which nothing can make again."""
    return InputError(f"{printable(path)} is cut off or damaged. Restore it from a copy.")


def refuse_if(condition: object, message: str) -> None:
    if condition:
        raise InputError(message)


def printable(text: object) -> str:
    """On one line, with escapes for what a terminal would obey. A file's name may hold anything."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def first_few(names: Sequence[object], most: int = 5) -> str:
    """The first few names, for a message: "a, b, c and 12 more"."""
    shown = ", ".join(map(printable, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
