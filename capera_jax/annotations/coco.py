"""COCO's captions: a row for each, in a list of their own or under "annotations"."""

from typing import Any

from capera_jax.annotations import values
from capera_jax.annotations.documents import Document
from capera_jax.annotations.records import Annotations, whole_clip
from capera_jax.errors import InputError

EXAMPLE = '[{"image_id": "a.mp4", "caption": "..."}, ...]'


def recognises(document: Document) -> bool:
    return isinstance(_rows(document), list)


def read(document: Document) -> Annotations:
    captions: dict[str, tuple[str, ...]] = {}
    for number, row in enumerate(_rows(document), 1):
        where = f"{document.path}, entry {number}"
        if not (isinstance(row, dict) and "image_id" in row and "caption" in row):
            raise InputError(f"{where}: expected {EXAMPLE}.")
        name = values.video_id(row["image_id"], where)
        captions[name] = captions.get(name, ()) + values.strings(row["caption"], where)
    return {name: whole_clip(texts) for name, texts in captions.items()}


def _rows(document: Document) -> Any:
    content = document.json
    return content.get("annotations") if isinstance(content, dict) else content
