"""Lists timed sentences in ActivityNet's format, with the videos or with features of them."""

import logging
from pathlib import Path

from capera_jax.annotations import event_formats, split_assignment
from capera_jax.annotations.by_id import find_by_name
from capera_jax.annotations.copies import Location, find_copies
from capera_jax.annotations.readers import read_annotations
from capera_jax.annotations.records import Annotation
from capera_jax.data.sources.listing import Entry, Link, Listing, Missing, link_to
from capera_jax.errors import InputError
from capera_jax.storage.cache import Cache

log = logging.getLogger(__name__)

PAGE = "https://cs.stanford.edu/people/ranjaykrishna/densevid"
FEATURES_PAGE = "http://activity-net.org/challenges/2016/download.html"


def list_activitynet(root: Path, cache: Cache, settle: bool) -> Listing:
    """Lists the videos in `root`. With `settle`, no video has a copy across train and val."""
    if absent := [name for name in ("train.json", "val_1.json") if not (root / name).is_file()]:
        raise _no_data(root, " or ".join(absent))
    names = [name for name in ("train.json", "val_1.json", "val_2.json") if (root / name).exists()]
    written = {name: read_annotations(root / name, event_formats.ACTIVITYNET) for name in names}
    ids = {key for videos in written.values() for key in videos}
    links, features = find_by_name(root, ids | {id.removeprefix("v_") for id in ids})
    if not links:
        raise _no_data(root, "feature file or video")

    def entries(name: str) -> list[Entry]:
        videos, repairs = event_formats.repair_events(written[name])
        if repairs:
            log.info("In %s: %s.", name, "; ".join(f"{n:,} {what}" for what, n in repairs.items()))
        return [_entry(key, videos[key], root, links) for key in sorted(videos)]

    training = entries("train.json")
    side = event_formats.activitynet_validation_split(entry.id for entry in training)
    if settle:
        groups = [*_copies(root, training, cache), *split_assignment.clips_of_one_video(side)]
        side |= split_assignment.moves_for_groups(side, side, groups)
    splits = {name: [e for e in training if side[e.id] == name] for name in ("train", "val")}
    splits["test"] = entries("val_1.json")
    train, *test = ({key: v.events for key, v in videos.items()} for videos in written.values())
    references = {s: [{e.id: train[e.id] for e in splits[s]}] for s in ("train", "val")}
    references["test"] = test
    return Listing(root, splits, features, references)


def _copies(root: Path, entries: list[Entry], cache: Cache) -> list[list[str]]:
    """Returns the groups of identical media, and caches them since every start lists the set."""
    links = {entry.id: entry.media for entry in entries if isinstance(entry.media, Link)}
    media = {name: Location(link.path, link.group) for name, link in links.items()}
    stamps = {name: link.stamp for name, link in links.items()}
    return cache.value("copies", lambda: find_copies(root, media), stamps)


def _entry(key: str, video: Annotation, root: Path, links: dict[str, list[Location]]) -> Entry:
    # Downloaders often name a file by its YouTube id alone.
    found = links.get(key) or links.get(key.removeprefix("v_"))
    media = link_to(root, found[0]) if found else Missing(key, expected=True)
    if not video.events:
        media = Missing(key, "no events", expected=True)
    return Entry(key, media, video.events, duration=video.duration)


def _no_data(root: Path, what: str) -> InputError:
    return InputError(
        f"There is no {what} in {root}. Download ActivityNet Captions (train.json, val_1.json, "
        f"val_2.json) from {PAGE} and its C3D features (sub_activitynet_v1-3.c3d.hdf5) from "
        f"{FEATURES_PAGE} and put them in {root.absolute()}, or name their folder: "
        "--config.data.source=DIR\n"
        "A folder of .npy or .npz files or of videos, named by video id, can replace the HDF5 "
        "file. To try the captioner without any data: --config=demo_dnc"
    )
