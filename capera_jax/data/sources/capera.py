"""Lists CapERA: the ERA videos, zipped or unpacked, and their separately published captions."""

import functools
import http.client
import logging
import tempfile
import urllib.request
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from capera_jax.annotations import clip_formats, split_assignment
from capera_jax.annotations.copies import equal_groups
from capera_jax.annotations.readers import read_annotations
from capera_jax.annotations.records import Annotations
from capera_jax.data.sources.listing import Clip, Entry, Link, Listing, Missing, media_file
from capera_jax.errors import InputError, MediaError
from capera_jax.media.finding import find_media
from capera_jax.storage.cache import Cache, NamedArrays
from capera_jax.storage.files import bytes_digest

log = logging.getLogger(__name__)

ARCHIVE = "ERA_Dataset.zip"
ERA_PAGE = "https://lcmou.github.io/ERA_Dataset"
CAPTIONS_URL = (
    "https://raw.githubusercontent.com/yakoubbazi/CapEra/"
    "3a4d528b257e53abf8c1df2926022a1189336b95/dataset"
)
FOLDERS = {"train": "Tra", "test": "Test"}

# Clips are found by split and id, since every test id also names a different video in train.
_Clips = dict[tuple[str, str], Clip | Link | Missing]


def list_capera(source: Path, cache: Cache, needs_videos: bool, settle: bool) -> Listing:
    """Lists CapERA's clips. With `settle`, no clip has a copy across train and val."""
    root, archive = (source.parent, source) if source.is_file() else (source, source / ARCHIVE)
    clips = _archived(archive) if archive.is_file() else _unpacked(root)
    if needs_videos and not clips:
        raise InputError(
            f"There are no ERA videos in {source}. Download {ARCHIVE} (about 6.3 GiB, for "
            f"academic use) from {ERA_PAGE} and put it in {root.absolute()}, or name the folder "
            "that holds it or its unpacked Videos/: --config.data.source=DIR\n"
            "To try the captioner without any data: --config=demo"
        )
    entries: dict[str, list[Entry]] = {}
    for split, folder in FOLDERS.items():
        entries[split] = []
        videos = _read_captions(split, root, cache)
        for name, video in sorted(videos.items()):
            label = clip_formats.capera_label(name)
            path = f"Videos/{folder}/{label}/{name}"
            media = clips.get(_key(path), Missing(path))
            entries[split].append(Entry(name, media, video.events, label))
    training = entries["train"]
    side = clip_formats.capera_validation_split(entry.id for entry in training)
    if not clips:  # Without videos nothing can be validated.
        side = dict.fromkeys(side, "train")
    elif settle:
        side |= split_assignment.moves_for_groups(side, side, _copies(training))
    splits = {name: [e for e in training if side[e.id] == name] for name in ("train", "val")}
    return Listing(root, splits | {"test": entries["test"]})


def _copies(entries: Iterable[Entry]) -> list[list[str]]:
    clips = {entry.id: entry.media for entry in entries if isinstance(entry.media, Clip)}
    return equal_groups(clips, lambda clip: clip.size, lambda clip: bytes_digest(clip.read()))


def _key(path: str) -> tuple[str, str]:
    """Returns the split's folder and the id from a path that ends in `<folder>/<class>/<id>`."""
    # The archive's names have a space before the extension, which the ids lack.
    parts = path.replace("\\", "/").replace(" ", "").lower().split("/")
    return (parts[-3] if len(parts) >= 3 else ""), parts[-1]


def _is_clip(path: str) -> bool:
    folder, name = _key(path)
    return folder in ("tra", "test") and name.endswith(".mp4")


def _unpacked(root: Path) -> _Clips:
    videos = next((p for p in (root / "Videos", root / "ERA_Dataset") if p.is_dir()), root)
    names = [path.relative_to(root).as_posix() for path in find_media([videos])]
    return {_key(name): media_file(root, name) for name in names if _is_clip(name)}


def _archived(path: Path) -> _Clips:
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, OSError) as error:
        raise InputError(
            f"{path} is cut off or is not a zip archive ({error}). It should be about 6.3 GiB: "
            f"download it again from {ERA_PAGE}."
        ) from None

    def read(member: zipfile.ZipInfo) -> bytes:
        try:
            return archive.read(member)
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
            raise MediaError(f"{member.filename}: damaged in {path.name} ({error}).") from None

    return {
        _key(m.filename): Clip(m.filename, f"{m.CRC}", m.file_size, functools.partial(read, m))
        for m in archive.infolist()
        if _is_clip(m.filename)
    }


def _read_captions(split: str, root: Path, cache: Cache) -> Annotations:
    """Reads a split's caption file from the source folder, or else the published one."""
    name = f"CapERA_DATASET_{split}.json"
    if (root / name).is_file():
        return read_annotations(root / name, clip_formats.CAPERA)
    url = f"{CAPTIONS_URL}/{name}"
    try:
        content = cache.arrays("download", functools.partial(_download, url), url)["content"]
    except (OSError, http.client.HTTPException) as error:
        raise InputError(
            f"Cannot download {url}: {error}. Fetch it some other way and put it in {root}."
        ) from None
    with tempfile.TemporaryDirectory() as folder:
        content.tofile(Path(folder, name))
        return read_annotations(Path(folder, name), clip_formats.CAPERA)


def _download(url: str) -> NamedArrays:
    log.info("Downloading %s", url)
    with urllib.request.urlopen(url, timeout=30) as response:
        content = response.read()
    if not (b'"ERA_caption"' in content[:100] and content.rstrip().endswith(b"}")):
        raise OSError("the reply is not the caption file")
    return {"content": np.frombuffer(content, np.uint8)}
