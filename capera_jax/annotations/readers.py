"""Recognises the format of a caption file, and reads it for training or for scoring."""

import logging
import os
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from capera_jax.annotations import clip_formats, event_formats, metadata, msvd, published, splits
from capera_jax.annotations.caption_sets import CaptionSet, copies_by_id, with_splits
from capera_jax.annotations.clip_formats import CAPERA, COCO, KARPATHY, MAPPING, MSRVTT, VATEX
from capera_jax.annotations.event_formats import ACTIVITYNET, SUBMISSION, YOUCOOK2
from capera_jax.annotations.records import Annotation, Annotations, Format
from capera_jax.annotations.values import video_id
from capera_jax.errors import InputError, first_few, refuse_if
from capera_jax.storage.documents import Document, NotJson
from capera_jax.storage.files import expanded

log = logging.getLogger(__name__)

CaptionSource = str | os.PathLike[str] | Mapping[Any, Any]  # It is a file, or captions by id.


# The first format to recognise a file reads it, so the order matters. VATEX is a list, as COCO may
# be. ACTIVITYNET and MAPPING accept almost any object, and metadata all that is not one JSON value.
JSON_FORMATS = (VATEX, CAPERA, COCO, MSRVTT, KARPATHY, YOUCOOK2, SUBMISSION, ACTIVITYNET, MAPPING)
FORMATS = (msvd.FORMAT, metadata.FORMAT, *JSON_FORMATS)
PREDICTION_FORMATS = (SUBMISSION, COCO, MAPPING)
BENCHMARKS = (MSRVTT, msvd.FORMAT, VATEX, YOUCOOK2, KARPATHY)  # Most copies lack some videos.
_VALIDATION_SPLITS = {
    CAPERA: clip_formats.capera_validation_split,
    ACTIVITYNET: event_formats.activitynet_validation_split,
}
_PREDICTIONS = (
    f"Predictions are one JSON value: {clip_formats.COCO_EXAMPLE} or "
    f"{event_formats.SUBMISSION_EXAMPLE}."
)


@dataclass(frozen=True)
class References:
    """The reference captions of the videos that are to be scored."""

    videos: Annotations
    training: list[Annotation]  # This is the train split of the same file, if it has one.
    advice: str = ""  # If a hash chose the videos, this explains why predictions may not match.


@dataclass(frozen=True)
class Predictions:
    """The predicted captions that are to be scored."""

    videos: Annotations  # Each event has one caption.
    left_out: frozenset[str]  # The submission says that these videos could not be captioned.


def read_annotations(path: Path, format: Format | None = None) -> Annotations:
    """Returns a file's annotations. The format is recognised unless one is given."""
    document = Document(path)
    return (format or _recognise(document)).read(document)


def read_references(
    source: CaptionSource, split: str | None, repair: bool, predicted: Set[str]
) -> References:
    """Reads the references of one split, or of all. `repair` tidies timed events."""
    if isinstance(source, Mapping):
        document = Document.loaded(source, "The references")
        videos = _read_true_captions(document, _recognise(document, JSON_FORMATS), repair)
        path = document.path
        captions = CaptionSet(_with_normal_ids(videos, path), path, [path])
    else:
        captions = _read_caption_set(_open(source), repair)
    videos, advice = captions.videos, ""
    if split:
        videos, advice = captions.splits_for_predictions(split, predicted)
    elif captions.has_splits:
        videos = captions.final_splits(read_media=False)
    scored = _select_split(videos, split, captions.path) if split else videos
    training = [video for video in videos.values() if video.split == "train"]
    return References(_with_normal_ids(scored, captions.path), training, advice)


def read_captioned(path: Path) -> Annotations:
    """Reads the captions of all splits, under the ids as the file spells them."""
    captions = _read_caption_set(_open(path), repair=True)
    refuse_if(not captions.videos, f"{captions.path} holds no captions.")
    return captions.final_splits() if captions.has_splits else captions.videos


def read_published(paths: Sequence[Path], repair: bool = True) -> Annotations:
    """Reads the files of one benchmark, and gives every video a stated or a hashed split."""
    videos: Annotations = {}
    for document in map(Document, paths):
        format = _recognise(document)
        part = _read_true_captions(document, format, repair)
        if repeated := [name for name in part if name in videos]:
            raise InputError(
                f"{document.path} and a file beside it both hold {first_few(repeated, 3)}. "
                "Keep the files of one set there, or give the path of the one to use."
            )
        if format is msvd.FORMAT and len(paths) > 1:  # Its reader ignores the file's name.
            file_split = splits.split_in_name(document.path.stem)
            part = {name: replace(video, implied_split=file_split) for name, video in part.items()}
        videos |= with_splits(part, document.path)
    refuse_if(not videos, f"There are no captions in {first_few(paths)}.")
    return videos


def _read_caption_set(source: Document, repair: bool) -> CaptionSet:
    path = source.path
    if path.is_dir() and (paths := published.caption_files(path)):
        return CaptionSet(read_published(paths, repair), path, paths, partial(copies_by_id, path))
    format = _recognise(source)
    videos = _read_true_captions(source, format, repair)
    if format is metadata.FORMAT:
        return CaptionSet.of_metadata(videos, path)
    # CapERA's ids do not tell its training clips from its test clips of the same names.
    copies = None if format is CAPERA else partial(copies_by_id, path)
    is_training_file = splits.split_in_name(path.stem) == "train"
    validation_split = _VALIDATION_SPLITS.get(format) if is_training_file else None
    return CaptionSet(videos, path, [path], copies, validation_split)


def _read_true_captions(document: Document, format: Format, repair: bool) -> Annotations:
    if format is SUBMISSION:
        raise InputError(f"{document.path} holds predictions. Are the two sides swapped?")
    videos = format.read(document)
    if repair and format in (ACTIVITYNET, YOUCOOK2):
        videos, _ = event_formats.repair_events(videos)
    if format in BENCHMARKS:
        videos = {name: replace(video, may_be_absent=True) for name, video in videos.items()}
    for name, video in videos.items():
        if not all(event.captions for event in video.events):
            raise InputError(f"{document.path}: {name} must have one or more captions.")
    return videos


def read_predictions(source: CaptionSource | list[Any]) -> Predictions:
    """Reads COCO results, an ActivityNet submission, or a mapping from id to caption."""
    is_loaded = isinstance(source, Mapping | list)
    document = Document.loaded(source, "The predictions") if is_loaded else _open(source)
    try:
        format = next((each for each in PREDICTION_FORMATS if each.recognises(document)), None)
    except NotJson as error:
        raise InputError(f"{error} {_PREDICTIONS}") from None
    if not format:
        raise InputError(f"{document.path} holds no captions. {_PREDICTIONS}")
    videos = format.read(document)
    for name, video in videos.items():
        if counts := [len(event.captions) for event in video.events if len(event.captions) != 1]:
            raise InputError(
                f"{document.path}: {name} must have one caption, not {counts[0]}. {_PREDICTIONS}"
            )
    left_out = event_formats.left_out(document) if format is SUBMISSION else frozenset()
    return Predictions(_with_normal_ids(videos, document.path), left_out)


def _open(source: Any) -> Document:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give a path, or a mapping keyed by id, not a {type(source).__name__}.")
    return Document(expanded(source))


def _recognise(document: Document, formats: Sequence[Format] = FORMATS) -> Format:
    for format in formats:
        if format.recognises(document):
            return format
    raise InputError(f"{document.path} holds no captions in any format of docs/annotations.md.")


def _select_split(videos: Annotations, split: str, path: Path) -> Annotations:
    present = sorted({video.split for video in videos.values() if video.split})
    if not present:
        log.warning("%s has no splits, so all of its videos are taken as %r.", path, split)
        return videos
    wanted = splits.SPLIT_NAMES.get(split.lower())
    if wanted not in present:
        raise InputError(f"{path} has no split {split!r}. Choose from: {', '.join(present)}.")
    return {name: video for name, video in videos.items() if video.split == wanted}


def _with_normal_ids(videos: Annotations, path: Path) -> Annotations:
    """Respells the ids in the way by which predictions and references are matched."""
    by_id = {}
    for name, video in videos.items():
        if (key := video_id(name, str(path))) in by_id:
            raise InputError(f"{path}: {name} occurs more than once. Keep one entry for each id.")
        by_id[key] = video
    if not by_id:
        raise InputError(f"{path}: there are no captions to score.")
    return by_id
