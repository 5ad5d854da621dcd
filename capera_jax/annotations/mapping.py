"""A mapping from each id to its captions: plain, or as pycocoevalcap's [{"caption": ...}]."""

from collections.abc import Mapping
from typing import Any

from capera_jax.annotations import values
from capera_jax.annotations.records import Annotations, whole_clip
from capera_jax.storage.documents import Document


def recognises(document: Document) -> bool:
    return isinstance(document.json, Mapping)


def read(document: Document) -> Annotations:
    return {
        name: whole_clip(values.strings(_texts(captions), f"{document.path}, {name}"))
        for name, captions in document.json.items()
    }


def _texts(captions: Any) -> Any:
    if not isinstance(captions, list):
        return captions
    return [each.get("caption") if isinstance(each, Mapping) else each for each in captions]
