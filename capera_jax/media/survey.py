"""Finds the footage on a card or a disk, and accounts for all that it leaves out."""

import enum
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from capera_jax.errors import InputError, first_few, printable
from capera_jax.media.file_kinds import FOOTAGE, Kind, kind_of
from capera_jax.media.finding import FEATURE_SUFFIXES
from capera_jax.media.folders import explain, is_system_folder, list_folder
from capera_jax.media.proxies import proxies_among, raw_twins_among

# Cameras and editors keep thumbnails and previews in the folders whose paths end like this.
_PREVIEW_FOLDERS = (
    *("/misc/thm", "/thmbnl", "/avchdtn", "/contents/icon"),  # DJI, Sony, AVCHD and P2
    *(".lrdata", ".photoslibrary/resources", "/adobe premiere pro video previews", "/cacheclip"),
)
_BINS = ("trashbox", "recycle bin")  # Buffalo's and Netgear's. A dataset may have such a class.
_DATED_SNAPSHOT = re.compile(r"(\w_)?\d{4}_\d\d_\d\d__\d\d_\d\d_\d\d")  # Netgear's.
log = logging.getLogger(__name__)


class Reason(enum.Enum):
    """Why something is not read. The value is what one of them is called, and what several are."""

    UNDECODABLE = (
        "file in a format that cannot be decoded",
        "files in formats that cannot be decoded",
    )
    PROXY = "proxy of a video", "proxies of videos"
    RAW_TWIN = "raw twin of a photo", "raw twins of photos"
    THUMBNAIL = "thumbnail", "thumbnails"
    SYSTEM_FOLDER = "bin, snapshot or system folder", "bins, snapshots or system folders"
    HIDDEN = "hidden file or folder", "hidden files or folders"
    OTHER = "other file", "other files"


class Found(list[Path]):
    """The files to read, with a record of all else that lay under the same paths."""

    def __init__(self) -> None:
        super().__init__()
        self.unreadable: dict[Path, str] = {}  # These could not be looked into, for these causes.
        self.left_out = defaultdict[Reason, set[Path]](set)
        self.named: set[Path] = set()  # These files were named, so their folders were not listed.
        self.log_suffixes = defaultdict[str, set[str]](set)  # The keys are from `_stem_path`.

    def logs_listed(self, file: Path) -> Collection[str] | None:
        """Returns the suffixes of the logs beside a file, or None if its folder was not listed."""
        return None if file in self.named else self.log_suffixes.get(_stem_path(file), ())

    def not_read(self, unreadable: int) -> str:
        """Returns a sentence that counts what was not read, by reason, or "" if all was read."""
        counts = [f"{unreadable:,} unreadable"] if unreadable else []
        counts += [_counted(why, self.left_out[why]) for why in Reason if self.left_out[why]]
        return f"Not read: {'; '.join(counts)}." if counts else ""

    def nothing_found(self, message: str = "") -> InputError:
        """Returns the error for finding no file, which is `message` if all could be looked into."""
        causes = [f"{printable(path)}: {problem}" for path, problem in self.unreadable.items()]
        lines = [*(causes or [message]), self.not_read(len(causes))]
        return InputError("\n".join(lines).rstrip())

    def add_folder(self, folder: Path) -> list[Path]:
        """Records what is unreadable or left out under a folder, and returns its other files."""
        listing = list_folder(folder, _holds_no_footage)
        self.unreadable |= listing.unreadable
        self.left_out[Reason.SYSTEM_FOLDER].update(listing.system_folders)
        self.left_out[Reason.HIDDEN].update(listing.hidden)
        return sorted(listing.files, key=lambda file: file.parts)


def find_footage(paths: Sequence[Path], sift_named: bool = False) -> Found:
    """Replaces each folder among the paths by the videos and photos under it.

    A file that is named is always tried. With `sift_named`, a log, a thumbnail, or a proxy or a raw
    twin of other footage is not, since a shell's `*` names those too.
    """
    found, kinds, listed = Found(), dict[Path, Kind](), list[Path]()
    named = found.named
    for path in paths:
        if path.is_dir():
            listed += found.add_folder(path)
        else:
            listed.append(path)
            named.add(path)
    for file in listed:
        try:
            kinds[file] = kind_of(file)
        except OSError as error:
            if file not in named:  # Whoever tries a named file reports its failure.
                found.unreadable[file] = explain(file, error)
    reasons = _reasons(kinds)
    for file in (file for file, kind in kinds.items() if kind is Kind.LOG):
        found.log_suffixes[_stem_path(file)].add(file.suffix.lower())
    for file in named:
        is_sidecar = kinds.get(file) in (*FOOTAGE, Kind.LOG, Kind.THUMBNAIL)
        if not (sift_named and is_sidecar):
            reasons.pop(file, None)
    found += [file for file in listed if file not in reasons and file not in found.unreadable]
    for file, reason in reasons.items():
        if reason:
            found.left_out[reason].add(file)
    _finish(found, paths)
    return found


def find_features(paths: Sequence[Path]) -> Found:
    """Replaces each folder among the paths by the files of features under it."""
    found = Found()
    for path in paths:
        if path.is_dir():
            files = found.add_folder(path)
            found += [file for file in files if file.suffix.lower() in FEATURE_SUFFIXES]
            found.left_out[Reason.OTHER].update(files)
        else:
            found.append(path)
    _finish(found, paths)
    return found


def _finish(found: Found, paths: Sequence[Path]) -> None:
    """Counts nothing that another path brought in, and warns of footage that is missed."""
    taken = {*found, *filter(Path.is_dir, paths)}
    for left_out in found.left_out.values():
        left_out -= taken
    if missed := sorted(found.left_out[Reason.UNDECODABLE]):
        log.warning("No decoder reads %s. Export such files as MP4 or JPEG.", first_few(missed, 3))


def _reasons(kinds: dict[Path, Kind]) -> dict[Path, Reason | None]:
    """Returns why each file is no footage to read. A log that is read with its video has None."""
    files = defaultdict[Kind, list[Path]](list)
    for file, kind in kinds.items():
        files[kind].append(file)
    reasons: dict[Path, Reason | None] = {}
    reasons |= dict.fromkeys(files[Kind.UNDECODABLE], Reason.UNDECODABLE)
    reasons |= dict.fromkeys(files[Kind.THUMBNAIL], Reason.THUMBNAIL)
    reasons |= dict.fromkeys(files[Kind.OTHER], Reason.OTHER)
    reasons |= dict.fromkeys(proxies_among(files[Kind.VIDEO]), Reason.PROXY)
    reasons |= dict.fromkeys(raw_twins_among(files[Kind.PHOTO]), Reason.RAW_TWIN)
    videos = {video.with_suffix("") for video in files[Kind.VIDEO] if video not in reasons}
    for file in files[Kind.LOG]:
        reasons[file] = None if file.with_suffix("") in videos else Reason.OTHER
    return reasons


def _stem_path(file: Path) -> str:
    """Returns a path without its suffix, and in lower case, since some disks ignore the case."""
    return str(file).removesuffix(file.suffix).lower()


def _holds_no_footage(folder: Path) -> bool:
    name = folder.name
    if name.lower() in ("recycled", "recycler"):  # Old versions of Windows, or a survey of waste.
        return name.isupper() or any(any(folder.glob(mark)) for mark in ("S-1-5-*", "INFO2"))
    if folder.parent.name == "snapshot" and _DATED_SNAPSHOT.fullmatch(name):
        return True
    is_previews = f"/{folder.parent.name}/{name}".lower().endswith(_PREVIEW_FOLDERS)
    return is_previews or name.lower() in _BINS or is_system_folder(folder)


def _counted(reason: Reason, paths: Collection[Path]) -> str:
    """Returns a count with its reason, and the commonest names or suffixes where they help."""
    counted = f"{len(paths):,} {reason.value[len(paths) > 1]}"
    if reason is Reason.SYSTEM_FOLDER:
        return f"{counted} ({_commonest(path.name for path in paths)})"
    if reason in (Reason.UNDECODABLE, Reason.OTHER):
        return f"{counted} ({_commonest(path.suffix.lower() or 'no suffix' for path in paths)})"
    return counted


def _commonest(names: Iterable[str]) -> str:
    counts = Counter(sorted(names))
    shown = ", ".join(printable(name) for name, _ in counts.most_common(3))
    return shown if len(counts) <= 3 else f"{shown}, ..."
