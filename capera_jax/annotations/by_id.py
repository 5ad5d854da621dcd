"""Finds the media of videos that annotations know only by their ids, anywhere under a folder."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from capera_jax.annotations import splits
from capera_jax.annotations.copies import Location
from capera_jax.annotations.records import Annotation, Annotations
from capera_jax.errors import InputError, first_few, refuse_if
from capera_jax.media.feature_files import hdf5_groups
from capera_jax.media.finding import (
    FEATURE_SUFFIXES,
    PHOTO_SUFFIXES,
    VIDEO_SUFFIXES,
    name_prefixes,
    walk,
)

log = logging.getLogger(__name__)

HDF5_SUFFIXES = {".h5", ".hdf5"}
SUFFIXES = HDF5_SUFFIXES | FEATURE_SUFFIXES | VIDEO_SUFFIXES | PHOTO_SUFFIXES

# Whether a file has the stated path, the stated stem, and a folder named for the video's split.
_Match = tuple[bool, bool, bool]


def locate(root: Path, videos: Annotations) -> tuple[dict[str, Location], bool]:
    """Returns the location of each video that has media, and whether the media are features."""
    stems = {name: _possible_stems(name, video) for name, video in videos.items()}
    by_stem, features = find_by_name(root, {stem for each in stems.values() for stem in each})
    claims = {}
    for name, video in videos.items():
        if found := [location for stem in stems[name] for location in by_stem.get(stem, ())]:
            claims[name] = _best_match(name, video, found)
    # A video whose own file is missing must not borrow another's.
    best_claim = {
        location: match for match, location in sorted(claims.values(), key=lambda claim: claim[0])
    }
    media = {
        name: location
        for name, (match, location) in claims.items()
        if match == best_claim[location]
    }
    return media, features


def _best_match(name: str, video: Annotation, found: Sequence[Location]) -> tuple[_Match, Location]:
    stated = PurePosixPath(video.file or name)

    def match(location: Location) -> _Match:
        path = PurePosixPath(location.path)
        return (
            f"/{path}".endswith(f"/{stated}"),
            path.stem in (stated.stem, stated.name),
            video.split in map(splits.split_in_name, path.parent.parts),
        )

    best = max(found, key=match)
    tied = [location.path for location in found if match(location) == match(best)]
    folders = {PurePosixPath(path).parent for path in tied}
    # Two copies of a video show the same thing, but a photo of the same name may be a mask.
    refuse_if(
        len(folders) > 1 and PurePosixPath(best.path).suffix.lower() in PHOTO_SUFFIXES,
        f"{name} may be any of {first_few(tied)}. Move the others out of the data's folder.",
    )
    return match(best), best


def _possible_stems(name: str, video: Annotation) -> list[str]:
    """Returns a video's possible file stems. Copies get new suffixes, and tools add "v_"."""
    paths = map(PurePosixPath, filter(None, (video.file, name)))
    stems = [path.stem if path.suffix.lower() in SUFFIXES else path.name for path in paths]
    return [*stems, f"v_{stems[-1]}"] if stems else []


def find_by_name(root: Path, names: set[str]) -> tuple[dict[str, list[Location]], bool]:
    """Returns the media files of one kind by their stems, and whether they are features."""
    paths = sorted(walk(root))

    def with_suffix(suffixes: Collection[str]) -> list[Path]:
        return [path for path in paths if path.suffix.lower() in suffixes and path.is_file()]

    hdf5, videos = with_suffix(HDF5_SUFFIXES), with_suffix(VIDEO_SUFFIXES)
    photos = [path for path in paths if path.suffix.lower() in PHOTO_SUFFIXES]
    frames = sorted({path.parent for path in photos if path.parent.name in names})
    stills = [path for path in photos if path.stem in names and path.parent.name not in names]
    kinds = [hdf5, with_suffix({".npy"}), videos, with_suffix({".npz"}), frames, stills]
    # A stray mean.npy or demo.gif is not the set's media.
    named = (kind for kind in kinds if any(_has_named_video(path, names) for path in kind))
    chosen = next(named, None) or next(filter(None, kinds), None)
    if not chosen:
        return {}, False
    if chosen is hdf5 and len(hdf5) > 1:
        raise InputError(
            f"{root} holds several HDF5 files: {first_few(hdf5)}. Keep only one there."
        )
    if unused := sum(map(len, kinds)) - len(chosen):
        log.warning(
            "Using %s, and not %d other media files in %s.", first_few(chosen, 1), unused, root
        )
    if chosen is hdf5:
        name = hdf5[0].relative_to(root).as_posix()
        return {group: [Location(name, group)] for group in hdf5_groups(hdf5[0])}, True

    features = chosen is not frames and chosen[0].suffix.lower() in FEATURE_SUFFIXES
    stems = [path.name if chosen is frames else path.stem for path in chosen]
    ending = _added_suffix(stems, names, root)
    locations: dict[str, list[Location]] = {}
    for path, stem in zip(chosen, stems, strict=True):
        name, location = stem.removesuffix(ending), Location(path.relative_to(root).as_posix())
        # Two copies of a video show the same thing; two feature files may be RGB and flow.
        if features and name in locations:
            both = f"{locations[name][0].path} and {location.path}"
            raise InputError(f"{root} holds both {both}. Keep one set of features there.")
        locations.setdefault(name, []).append(location)
    return locations, features


def _has_named_video(path: Path, names: set[str]) -> bool:
    if path.suffix.lower() in HDF5_SUFFIXES:
        return not names.isdisjoint(hdf5_groups(path))
    return not names.isdisjoint([path.name, *name_prefixes(path.name)])


def _added_suffix(stems: list[str], names: set[str], root: Path) -> str:
    """Returns what a tool has put after each video's name, such as "_rgb" or ".mp4"."""
    if not names.isdisjoint(stems):
        return ""
    endings: Counter[str] = Counter()
    for stem in stems:
        if name := next((short for short in name_prefixes(stem) if short in names), None):
            endings[stem.removeprefix(name)] += 1
    usual = [ending for ending, count in endings.items() if 2 * count > max(endings.values())]
    if len(usual) > 1:
        raise InputError(
            f"{root} holds several sets of files, whose names end in {first_few(usual)}. "
            f"Keep one there."
        )
    return usual[0] if usual else ""
