"""Timed sentences in ActivityNet's format, with the videos or with features of them."""

import logging
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from capera_jax.annotations import activitynet
from capera_jax.annotations.readers import read_annotations
from capera_jax.annotations.records import Annotation, stable_fraction
from capera_jax.data.sources.listing import Entry, Link, Listing, Missing, stamp
from capera_jax.errors import InputError, some
from capera_jax.media.feature_files import hdf5_groups
from capera_jax.media.finding import (
    FEATURE_SUFFIXES,
    PHOTO_SUFFIXES,
    VIDEO_SUFFIXES,
    shortened,
    walk,
)

log = logging.getLogger(__name__)

PAGE = "https://cs.stanford.edu/people/ranjaykrishna/densevid"
FEATURES_PAGE = "http://activity-net.org/challenges/2016/download.html"
VAL_FRACTION = 0.05


def list_activitynet(root: Path) -> Listing:
    if absent := [name for name in ("train.json", "val_1.json") if not (root / name).is_file()]:
        raise _no_data(root, " or ".join(absent))
    names = [name for name in ("train.json", "val_1.json", "val_2.json") if (root / name).exists()]
    written = {name: read_annotations(root / name, activitynet) for name in names}
    links, features = _links(root, {key for videos in written.values() for key in videos})

    def entries(name: str) -> list[Entry]:
        videos, repairs = activitynet.repaired(written[name])
        if repairs:
            log.info("In %s: %s.", name, "; ".join(f"{n:,} {what}" for what, n in repairs.items()))
        return [_entry(key, videos[key], links) for key in sorted(videos)]

    splits: dict[str, list[Entry]] = {"train": [], "val": []}
    for entry in entries("train.json"):
        splits["val" if stable_fraction(entry.id) < VAL_FRACTION else "train"].append(entry)
    splits["test"] = entries("val_1.json")
    train, *test = ({key: v.events for key, v in videos.items()} for videos in written.values())
    references = {s: [{e.id: train[e.id] for e in splits[s]}] for s in ("train", "val")}
    references["test"] = test
    return Listing(root, splits, features, references)


def _entry(key: str, video: Annotation, links: dict[str, Link]) -> Entry:
    # Downloaders often name a file by its YouTube id alone.
    media: Link | Missing | None = links.get(key) or links.get(key.removeprefix("v_"))
    if not video.events:
        media = Missing(key, "no events", expected=True)
    return Entry(key, media or Missing(key, expected=True), video.events, duration=video.duration)


def _links(root: Path, ids: set[str]) -> tuple[dict[str, Link], bool]:
    """Each video's file, and whether those are features."""
    paths, names = sorted(walk(root)), ids | {id.removeprefix("v_") for id in ids}

    def ending_in(suffixes: Collection[str]) -> list[Path]:
        return [path for path in paths if path.suffix.lower() in suffixes and path.is_file()]

    hdf5, videos = ending_in({".h5", ".hdf5"}), ending_in(VIDEO_SUFFIXES)
    photos = (path for path in paths if path.suffix.lower() in PHOTO_SUFFIXES)
    frames = sorted({path.parent for path in photos if path.parent.name in names})
    kinds = [hdf5, ending_in({".npy"}), videos, ending_in({".npz"}), frames]
    chosen = next(filter(None, kinds), None)
    if not chosen:
        raise _no_data(root, "feature file or video")
    if len(hdf5) > 1:
        raise InputError(f"{root} holds several HDF5 files: {some(hdf5)}. Keep only one there.")
    if unused := sum(map(len, kinds)) - len(chosen):
        log.warning("Using %s, and not %d other media files in %s.", some(chosen, 1), unused, root)
    if hdf5:
        name, version = hdf5[0].relative_to(root).as_posix(), stamp(hdf5[0])
        return {group: Link(name, version, group) for group in hdf5_groups(hdf5[0])}, True

    features = chosen is not frames and chosen[0].suffix.lower() in FEATURE_SUFFIXES
    stems = [path.name if chosen is frames else path.stem for path in chosen]
    ending = _added_ending(stems, names, root)
    links: dict[str, Link] = {}
    for path, stem in zip(chosen, stems, strict=True):
        name, link = stem.removesuffix(ending), Link(path.relative_to(root).as_posix(), stamp(path))
        # Two copies of a video show the same thing; two feature files may not, as RGB and flow.
        if features and name in links:
            both = f"{links[name].path} and {link.path}"
            raise InputError(f"{root} holds both {both}. Keep one set of features there.")
        links.setdefault(name, link)
    return links, features


def _added_ending(stems: list[str], names: set[str], root: Path) -> str:
    """What a tool has put after each video's name, such as "_rgb" or ".mp4"."""
    if not names.isdisjoint(stems):
        return ""
    endings: Counter[str] = Counter()
    for stem in stems:
        if name := next((short for short in shortened(stem) if short in names), None):
            endings[stem.removeprefix(name)] += 1
    usual = [ending for ending, count in endings.items() if 2 * count > max(endings.values())]
    if len(usual) > 1:
        raise InputError(
            f"{root} holds several sets of files, whose names end in {some(usual)}. Keep one there."
        )
    return usual[0] if usual else ""


def _no_data(root: Path, what: str) -> InputError:
    return InputError(
        f"There is no {what} in {root}. Download ActivityNet Captions (train.json, val_1.json, "
        f"val_2.json) from {PAGE} and its C3D features (sub_activitynet_v1-3.c3d.hdf5) from "
        f"{FEATURES_PAGE} and put them in {root.absolute()}, or name their folder: "
        "--config.data.source=DIR\n"
        "A folder of .npy or .npz files or of videos, named by video id, can replace the HDF5 "
        "file. To try the captioner without any data: --config=demo_dnc"
    )
