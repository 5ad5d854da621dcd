"""Recognises the form of a caption file, and reads it for training or for scoring."""

import logging
import os
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from capera_jax.annotations import clip_formats, event_formats, metadata, msvd, published, splits
from capera_jax.annotations.caption_sets import CaptionSet, copies_by_id, no_copies, with_splits
from capera_jax.annotations.clip_formats import CAPERA, COCO, KARPATHY, MAPPING, MSRVTT, VATEX
from capera_jax.annotations.event_formats import ACTIVITYNET, SUBMISSION, YOUCOOK2
from capera_jax.annotations.records import Annotation, Annotations, Format
from capera_jax.annotations.values import video_id
from capera_jax.errors import InputError, first_few, refuse_if
from capera_jax.storage.documents import Document, NotJson

log = logging.getLogger(__name__)

Source = str | os.PathLike[str] | Mapping[Any, Any]  # A file, or captions by id.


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
    videos: Annotations
    training: list[Annotation]  # The train split of the same file, if it has one.
    advice: str = ""  # Why the predictions may be of other videos, where a hash chose these.


@dataclass(frozen=True)
class Predictions:
    videos: Annotations  # Each event has one caption.
    left_out: frozenset[str]  # Videos that the author says could not be captioned.


def read_annotations(path: Path, form: Format | None = None) -> Annotations:
    """What a file says of each video. Its form is recognised, unless the caller requires one."""
    document = Document(path)
    return (form or _form_of(document)).read(document)


def read_references(
    source: Source, split: str | None, repair: bool, predicted: Set[str]
) -> References:
    """The true captions of one split, or of all. `repair` is for ActivityNet's events."""
    if isinstance(source, Mapping):
        document = Document.loaded(source, "The references")
        videos = _captioned(document, _form_of(document, JSON_FORMATS), repair)
        read = CaptionSet(_by_matching_id(videos, document.path), document.path, [document.path])
    else:
        read = _all_in(_open(source), repair)
    if split:
        videos, advice = read.splits_for_predictions(split, predicted)
    else:
        videos, advice = read.final_splits_by_names() if read.has_splits else read.videos, ""
    scored = _of_split(videos, split, read.path) if split else videos
    training = [video for video in videos.values() if video.split == "train"]
    return References(_by_matching_id(scored, read.path), training, advice)


def read_captioned(path: Path) -> Annotations:
    """As references of all splits, but each video keeps its name as the file spells it."""
    read = _all_in(_open(path), repair=True)
    refuse_if(not read.videos, f"{read.path} holds no captions.")
    return read.final_splits() if read.has_splits else read.videos


def read_published(paths: Sequence[Path], repair: bool = True) -> Annotations:
    """The files of one set as one, with a stated or a hashed split for every video."""
    videos: Annotations = {}
    for document in map(Document, paths):
        form = _form_of(document)
        read = _captioned(document, form, repair)
        if twice := [name for name in read if name in videos]:
            raise InputError(
                f"{first_few(twice, 3)}: in both {document.path} and a file beside it. "
                f"Keep the files "
                "of one set there, or give the path of the one to use."
            )
        if (
            form is msvd.FORMAT and len(paths) > 1
        ):  # Its reader goes by the ids, whatever file has them.
            of_file = splits.split_in_name(document.path.stem)
            read = {name: replace(video, implied_split=of_file) for name, video in read.items()}
        videos |= with_splits(read, document.path)
    refuse_if(not videos, f"There are no captions in {first_few(paths)}.")
    return videos


def _all_in(source: Document, repair: bool) -> CaptionSet:
    path = source.path
    if path.is_dir() and (paths := published.caption_files(path)):
        return CaptionSet(read_published(paths, repair), path, paths, partial(copies_by_id, path))
    form = _form_of(source)
    videos = _captioned(source, form, repair)
    if form is metadata.FORMAT:
        return CaptionSet.of_metadata(videos, path)
    # CapERA's ids do not tell its training clips from its test clips of the same names.
    copies = no_copies if form is CAPERA else partial(copies_by_id, path)
    is_training_file = splits.split_in_name(path.stem) == "train"
    return CaptionSet(
        videos, path, [path], copies, _VALIDATION_SPLITS.get(form) if is_training_file else None
    )


def _captioned(document: Document, form: Format, repair: bool) -> Annotations:
    if form is SUBMISSION:
        raise InputError(f"{document.path} holds predictions. Are the two sides swapped?")
    videos = form.read(document)
    if repair and form in (ACTIVITYNET, YOUCOOK2):
        videos, _ = event_formats.repair_events(videos)
    if form in BENCHMARKS:
        videos = {name: replace(video, may_be_absent=True) for name, video in videos.items()}
    for name, video in videos.items():
        if not all(event.captions for event in video.events):
            raise InputError(f"{document.path}: {name} must have one or more captions.")
    return videos


def read_predictions(source: Source | list[Any]) -> Predictions:
    """From COCO results, an ActivityNet submission, or a mapping from id to caption."""
    is_loaded = isinstance(source, Mapping | list)
    document = Document.loaded(source, "The predictions") if is_loaded else _open(source)
    try:
        form = next((form for form in PREDICTION_FORMATS if form.recognises(document)), None)
    except NotJson as error:
        raise InputError(f"{error} {_PREDICTIONS}") from None
    if not form:
        raise InputError(f"{document.path} holds no captions. {_PREDICTIONS}")
    videos = form.read(document)
    for name, video in videos.items():
        if counts := [len(event.captions) for event in video.events if len(event.captions) != 1]:
            raise InputError(
                f"{document.path}: {name} must have one caption, not {counts[0]}. {_PREDICTIONS}"
            )
    left_out = event_formats.left_out(document) if form is SUBMISSION else frozenset()
    return Predictions(_by_matching_id(videos, document.path), left_out)


def _open(source: Any) -> Document:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give a path, or a mapping keyed by id, not a {type(source).__name__}.")
    return Document(Path(source).expanduser())


def _form_of(document: Document, forms: Sequence[Format] = FORMATS) -> Format:
    for form in forms:
        if form.recognises(document):
            return form
    raise InputError(f"{document.path} holds no captions in any form of docs/annotations.md.")


def _of_split(videos: Annotations, split: str, path: Path) -> Annotations:
    present = sorted({video.split for video in videos.values() if video.split})
    if not present:
        log.warning("%s has no splits, so all of its videos are taken as %r.", path, split)
        return videos
    wanted = splits.SPLIT_NAMES.get(split.lower())
    if wanted not in present:
        raise InputError(f"{path} has no split {split!r}. Choose from: {', '.join(present)}.")
    return {name: video for name, video in videos.items() if video.split == wanted}


def _by_matching_id(videos: Annotations, path: Path) -> Annotations:
    """Under the spelling of each id by which predictions and references find each other."""
    respelled = {}
    for name, video in videos.items():
        if (key := video_id(name, str(path))) in respelled:
            raise InputError(f"{path}: {name} occurs more than once. Keep one entry for each id.")
        respelled[key] = video
    if not respelled:
        raise InputError(f"{path}: there are no captions to score.")
    return respelled
