"""Reads the JSON formats that give captions for whole clips or photos."""

import itertools
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from capera_jax.annotations import splits, values
from capera_jax.annotations.records import Annotations, Format, whole_clip
from capera_jax.errors import InputError
from capera_jax.storage.documents import Document

CAPERA_VAL_FRACTION = 0.1
COCO_EXAMPLE = '[{"image_id": "a.mp4", "caption": "..."}, ...]'


def capera_label(name: str) -> str:
    """Returns the class of a CapERA clip, such as Fire for Fire_007.mp4."""
    return name.rpartition("_")[0]


def capera_validation_split(ids: Iterable[str]) -> dict[str, str]:
    """Returns "train" or "val" for each id of CapERA's training file.

    Val is the last ids of each class, since neighbouring ids are often cut from one source video.
    """
    split_of: dict[str, str] = {}
    for _, group in itertools.groupby(sorted(ids), key=capera_label):
        members = list(group)
        kept = len(members) - round(len(members) * CAPERA_VAL_FRACTION)
        split_of |= dict.fromkeys(members[:kept], "train") | dict.fromkeys(members[kept:], "val")
    return split_of


def _read_capera(document: Document) -> Annotations:
    path, entries = document.path, document.field("ERA_caption")
    if not isinstance(entries, list):
        raise InputError(f'{path} is not a CapERA caption file: it has no list "ERA_caption".')
    captions: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for number, entry in enumerate(entries, 1):
        where = f"{path}, entry {number}"
        try:
            name, texts = entry["video_id"].strip(), entry["annotation"]["English_caption"]
        except (AttributeError, KeyError, TypeError):
            example = '{"video_id": "...", "annotation": {"English_caption": [...]}}'
            raise InputError(f"{where}: expected {example}.") from None
        captions[name] += values.captions(texts, where)
    return {name: whole_clip(texts) for name, texts in captions.items()}


def _coco_rows(document: Document) -> Any:
    return document.field("annotations") if isinstance(document.json, dict) else document.json


def _read_coco(document: Document) -> Annotations:
    """Reads a row for each caption, from a bare list or from the list under "annotations"."""
    captions: dict[str, tuple[str, ...]] = defaultdict(tuple)
    keys, path = {"image_id", "caption"}, str(document.path)
    for row, where in values.entries(_coco_rows(document), keys, path, COCO_EXAMPLE):
        captions[values.video_id(row["image_id"], where)] += values.strings(row["caption"], where)
    # Scoring does not need "images", and other data sets fill it as they like.
    images = document.json["images"] if document.first_entry("images") else []
    described = (image for image in images if isinstance(image, dict) and "file_name" in image)
    files = {str(image.get("id")): str(image["file_name"]) for image in described}
    return {name: whole_clip(texts, file=files.get(name, "")) for name, texts in captions.items()}


def _read_karpathy(document: Document) -> Annotations:
    """Reads Karpathy's `dataset.json`, the format of COCO, Flickr, UCM-captions and RSICD.

    An image's id is its file name. COCO's images keep their numbers, as in everyone's predictions.
    """
    images: Annotations = {}
    keys, path = {"filename", "sentences"}, str(document.path)
    example = '"images": [{"filename": "1.tif", "split": "train", "sentences": [...]}, ...]'
    for image, where in values.entries(document.json["images"], keys, path, example):
        name = values.video_id(image.get("cocoid", image["filename"]), where)
        if name in images:
            raise InputError(f"{where}: {name} occurs more than once. Keep one entry for it.")
        rows = values.entries(image["sentences"], {"raw"}, where, '"sentences": [{"raw": "..."}]')
        captions = values.optional_captions([row["raw"] for row, _ in rows], where)
        # "restval" is the rest of COCO's val2014, which everyone trains on.
        split = "train" if image.get("split") == "restval" else image.get("split")
        file = posixpath.join(str(image.get("filepath") or ""), str(image["filename"]))
        if captions:
            images[name] = whole_clip(captions, splits.parse_split(split, where), file)
    return images


def _is_msrvtt(document: Document) -> bool:
    return "video_id" in document.first_entry("videos") | document.first_entry("sentences")


def _read_msrvtt(document: Document) -> Annotations:
    """Reads MSR-VTT's `videodatainfo` (Xu et al. 2016), which lists videos and their sentences.

    A video's "start time" and "end time" say where it was cut from, so they are not read.
    """
    videos, sentences = document.json.get("videos", []), document.json.get("sentences", [])
    path, split_of = str(document.path), {}
    example = '"videos": [{"video_id": "video0", "split": "train"}, ...]'
    for video, where in values.entries(videos, {"video_id"}, path, example):
        split = "val" if video.get("split") == "validate" else video.get("split")
        split_of[values.video_id(video["video_id"], where)] = splits.parse_split(split, where)
    captions: dict[str, tuple[str, ...]] = defaultdict(tuple)
    example = '"sentences": [{"video_id": "video0", "caption": "..."}, ...]'
    for row, where in values.entries(sentences, {"video_id", "caption"}, path, example):
        name = values.video_id(row["video_id"], where)
        captions[name] += values.optional_captions(row["caption"], where)
    # People make a subset by shortening "videos" alone.
    listed = [name for name in split_of or captions if captions[name]]
    return {name: whole_clip(captions[name], split_of.get(name)) for name in listed}


def _is_vatex(document: Document) -> bool:
    return "videoID" in document.first_entry() and "image_id" not in document.first_entry()


def _read_vatex(document: Document) -> Annotations:
    """Reads the English captions of one split of VATEX (Wang et al. 2019)."""
    captions: dict[str, tuple[str, ...]] = defaultdict(tuple)
    example = '[{"videoID": "YouTubeID_Start_End", "enCap": ["...", ...]}, ...]'
    for entry, where in values.entries(document.json, {"videoID"}, str(document.path), example):
        name = values.video_id(entry["videoID"], where)
        captions[name] += values.optional_captions(entry.get("enCap", []), where)
    return {name: whole_clip(texts) for name, texts in captions.items() if texts}


def _read_mapping(document: Document) -> Annotations:
    """Reads a mapping from each id to its captions, plain or as pycocoevalcap's objects."""
    videos = {}
    for name, texts in document.json.items():
        if isinstance(texts, list):
            texts = [text.get("caption") if isinstance(text, Mapping) else text for text in texts]
        videos[name] = whole_clip(values.strings(texts, f"{document.path}, {name}"))
    return videos


CAPERA = Format(lambda file: file.field("ERA_caption") is not None, _read_capera)
COCO = Format(lambda file: isinstance(_coco_rows(file), list), _read_coco)
KARPATHY = Format(lambda file: "sentences" in file.first_entry("images"), _read_karpathy)
MSRVTT = Format(_is_msrvtt, _read_msrvtt)
VATEX = Format(_is_vatex, _read_vatex)
MAPPING = Format(lambda file: isinstance(file.json, Mapping), _read_mapping)
