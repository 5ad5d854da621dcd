"""The package's errors, whose messages name the thing, the cause and the way out."""

import contextlib
import errno
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")

# Other failures of I/O may pass, so they keep the exit status after which a launcher tries again.
WRONG_PATH = ("ENOENT", "EEXIST", "EISDIR", "ENOTDIR", "ENAMETOOLONG", "ELOOP")
NOT_ALLOWED = ("EACCES", "EPERM", "EROFS")
IN_USE_ON_WINDOWS = (5, 32)  # Windows replaces no file that a program has open.
# pyproject.toml leaves these out on Windows.
TRAINING_LIBRARIES = ("array_record", "clu", "grain", "tensorboardX", "tensorflow_datasets")
# This matches control characters, line breaks, overrides of the text's direction, bytes that are
# not UTF-8, and two more code points that XML forbids.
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
    """A cache entry could not be read and has been dropped, so the next try makes it again."""


class Terminated(CaperaError):
    """The run was asked to stop, and saved its state first."""

    exit_status = 143


def tells_of_full_disk(message: object) -> bool:
    """Returns whether a message reports a full disk. Some libraries give no error number."""
    return any(words in str(message) for words in ("No space left on device", "quota exceeded"))


def explained(error: BaseException) -> CaperaError | None:
    """Returns the error as a `CaperaError` if the user can do something about it, or else None."""
    if isinstance(error, CaperaError):
        return error
    missing = str(error.name).partition(".")[0] if isinstance(error, ModuleNotFoundError) else None
    if missing in TRAINING_LIBRARIES:
        return InputError(
            f"This needs the training libraries, and {missing} is not installed. They exist for "
            "Linux and macOS, where `pip install .` in the checkout adds them. On Windows, train "
            "under WSL; `caption`, `index`, `search`, `serve` and `score` work without them."
        )
    name, code = getattr(error, "filename", None), errno.errorcode.get(getattr(error, "errno", 0))
    if tells_of_full_disk(error) or code in ("ENOSPC", "EDQUOT"):
        return RunStopped(
            f"The disk{f' that holds {name}' if name else ''} is full. What was saved before is "
            "kept: make room, and run the same command again."
        )
    if isinstance(error, OSError) and name and code in WRONG_PATH + NOT_ALLOWED:
        may_be_open = getattr(error, "winerror", None) in IN_USE_ON_WINDOWS
        advice = " If another program has it open, close it there." if may_be_open else ""
        return InputError(f"{name}: {error.strerror}.{advice}")
    return None


@contextlib.contextmanager
def translate_errors() -> Iterator[None]:
    """Turns each error that `explained` knows into a `CaperaError`."""
    try:
        yield
    except Exception as error:
        if (known := explained(error)) and known is not error:
            raise known from error
        raise


@contextlib.contextmanager
def defer_media_error(items: Iterable[T]) -> Iterator[Iterator[T]]:
    """Provides the items up to a `MediaError`, and raises that error when the block has ended."""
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
    """Returns the error for a damaged file of a workdir or an export, which cannot be remade."""
    return InputError(f"{printable(path)} is cut off or damaged. Restore it from a copy.")


def refuse_if(condition: object, message: str) -> None:
    """Raises an `InputError` with this message if the condition holds."""
    if condition:
        raise InputError(message)


def printable(text: object) -> str:
    """Returns the text on one line, with escapes for the characters that a terminal would obey."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], str(text))


def first_few(names: Sequence[object], most: int = 5) -> str:
    """Lists the first few names for a message, as in "a, b, c and 12 more"."""
    shown = ", ".join(map(printable, names[:most]))
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"
