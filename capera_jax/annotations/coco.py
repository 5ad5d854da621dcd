"""COCO's captions: a row for each, in a list of their own or under "annotations"."""

from typing import Any

from capera_jax.annotations import values
from capera_jax.annotations.records import Annotations, whole_clip
from capera_jax.storage.documents import Document

EXAMPLE = '[{"image_id": "a.mp4", "caption": "..."}, ...]'


def recognises(document: Document) -> bool:
    return isinstance(_rows(document), list)


def read(document: Document) -> Annotations:
    captions: dict[str, tuple[str, ...]] = {}
    keys, path = {"image_id", "caption"}, str(document.path)
    for row, where in values.entries(_rows(document), keys, path, EXAMPLE):
        name = values.video_id(row["image_id"], where)
        captions[name] = captions.get(name, ()) + values.strings(row["caption"], where)
    files = _files(document)
    return {name: whole_clip(texts, file=files.get(name, "")) for name, texts in captions.items()}


def _files(document: Document) -> dict[str, str]:
    """From "images", which scoring does not need, and which other sets fill as they like."""
    images = document.json["images"] if document.first_of("images") else []
    described = (image for image in images if isinstance(image, dict) and "file_name" in image)
    return {str(image.get("id")): str(image["file_name"]) for image in described}


def _rows(document: Document) -> Any:
    content = document.json
    return content.get("annotations") if isinstance(content, dict) else content
