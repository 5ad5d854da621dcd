"""A plain mapping from each id to its caption or captions."""

from collections.abc import Mapping

from capera_jax.annotations import values
from capera_jax.annotations.documents import Document
from capera_jax.annotations.records import Annotations, whole_clip


def recognises(document: Document) -> bool:
    return isinstance(document.json, Mapping)


def read(document: Document) -> Annotations:
    return {
        name: whole_clip(values.strings(captions, f"{document.path}, {name}"))
        for name, captions in document.json.items()
    }
