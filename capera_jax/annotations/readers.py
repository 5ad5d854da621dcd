"""Recognises the form of a caption file, and reads it for training or for scoring."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from capera_jax.annotations import (
    activitynet,
    capera,
    coco,
    karpathy,
    mapping,
    metadata,
    msrvtt,
    msvd,
    published,
    splits,
    submission,
    values,
    vatex,
    youcook2,
)
from capera_jax.annotations.caption_sets import CaptionSet, copies_by_id, no_copies, with_splits
from capera_jax.annotations.records import Annotation, Annotations
from capera_jax.errors import InputError, first_few, refuse_if
from capera_jax.storage.documents import Document, NotJson

log = logging.getLogger(__name__)

Source = str | os.PathLike[str] | Mapping[Any, Any]  # A file, or captions by id.


class Form(Protocol):
    """A module that knows one form of caption file."""

    def recognises(self, document: Document) -> bool: ...

    def read(self, document: Document) -> Annotations: ...


# The first to recognise a file reads it. `metadata` takes all that is not one JSON value, so any
# other such form goes before it; the last two take almost any object, so the rest go before them.
JSON_FORMS: Sequence[Form] = (
    vatex,  # A list, as COCO's may be.
    capera,
    coco,
    msrvtt,
    karpathy,
    youcook2,
    submission,
    activitynet,
    mapping,
)
FORMS: Sequence[Form] = (msvd, metadata, *JSON_FORMS)
BENCHMARKS: Sequence[Form] = (msrvtt, msvd, vatex, youcook2, karpathy)
_CARVED: Mapping[Form, Callable[[Iterable[str]], dict[str, str]]] = {
    capera: capera.carve_validation,
    activitynet: activitynet.carve_validation,
}
PREDICTION_FORMS: Sequence[Form] = (submission, coco, mapping)
_PREDICTIONS = f"Predictions are one JSON value: {coco.EXAMPLE} or {submission.EXAMPLE}."


@dataclass(frozen=True)
class References:
    videos: Annotations
    training: list[Annotation]  # The train split of the same file, if it has one.
    advice: str = ""  # Why the predictions may be of other videos, where a hash chose these.


@dataclass(frozen=True)
class Predictions:
    videos: Annotations  # Each event has one caption.
    left_out: frozenset[str]  # Videos that the author says could not be captioned.


def read_annotations(path: Path, form: Form | None = None) -> Annotations:
    """What a file says of each video. Its form is recognised, unless the caller requires one."""
    document = Document(path)
    return (form or _form_of(document)).read(document)


def read_references(
    source: Source, split: str | None, repair: bool, predicted: Set[str]
) -> References:
    """The true captions of one split, or of all. `repair` is for ActivityNet's events."""
    if isinstance(source, Mapping):
        document = Document.loaded(source, "The references")
        videos = _captioned(document, _form_of(document, JSON_FORMS), repair)
        read = CaptionSet(_by_matching_id(videos, document.path), document.path, [document.path])
    else:
        read = _all_in(_open(source), repair)
    if split:
        videos, advice = read.divided_as_predicted(split, predicted)
    else:
        videos, advice = read.settled_by_names() if read.has_splits else read.videos, ""
    scored = _of_split(videos, split, read.path) if split else videos
    training = [video for video in videos.values() if video.split == "train"]
    return References(_by_matching_id(scored, read.path), training, advice)


def read_captioned(path: Path) -> Annotations:
    """As references of all splits, but each video keeps its name as the file spells it."""
    read = _all_in(_open(path), repair=True)
    refuse_if(not read.videos, f"{read.path} holds no captions.")
    return read.settled() if read.has_splits else read.videos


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
        if form is msvd and len(paths) > 1:  # Its reader goes by the ids, whatever file has them.
            of_file = splits.in_name(document.path.stem)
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
    if form is metadata:
        return CaptionSet.of_metadata(videos, path)
    # CapERA's ids do not tell its training clips from its test clips of the same names.
    copies = no_copies if form is capera else partial(copies_by_id, path)
    is_training_file = splits.in_name(path.stem) == "train"
    return CaptionSet(videos, path, [path], copies, _CARVED.get(form) if is_training_file else None)


def _captioned(document: Document, form: Form, repair: bool) -> Annotations:
    if form is submission:
        raise InputError(f"{document.path} holds predictions. Are the two sides swapped?")
    videos = form.read(document)
    if repair and form in (activitynet, youcook2):
        videos, _ = activitynet.repaired(videos)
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
        form = next((form for form in PREDICTION_FORMS if form.recognises(document)), None)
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
    left_out = submission.left_out(document) if form is submission else frozenset()
    return Predictions(_by_matching_id(videos, document.path), left_out)


def _open(source: Any) -> Document:
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"Give a path, or a mapping keyed by id, not a {type(source).__name__}.")
    return Document(Path(source).expanduser())


def _form_of(document: Document, forms: Sequence[Form] = FORMS) -> Form:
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
        if (key := values.video_id(name, str(path))) in respelled:
            raise InputError(f"{path}: {name} occurs more than once. Keep one entry for each id.")
        respelled[key] = video
    if not respelled:
        raise InputError(f"{path}: there are no captions to score.")
    return respelled
