"""CapERA's caption files."""

import itertools
from collections.abc import Iterable

from capera_jax.annotations import values
from capera_jax.annotations.records import Annotations, whole_clip
from capera_jax.errors import InputError
from capera_jax.storage.documents import Document

VAL_FRACTION = 0.1
_ENTRY = '{"video_id": "...", "annotation": {"English_caption": [...]}}'


def recognises(document: Document) -> bool:
    return isinstance(document.json, dict) and "ERA_caption" in document.json


def read(document: Document) -> Annotations:
    path = document.path
    if not (recognises(document) and isinstance(document.json["ERA_caption"], list)):
        raise InputError(f'{path} is not a CapERA caption file: it has no list "ERA_caption".')
    captions: dict[str, tuple[str, ...]] = {}
    for number, entry in enumerate(document.json["ERA_caption"], 1):
        where = f"{path}, entry {number}"
        try:
            name, texts = entry["video_id"].strip(), entry["annotation"]["English_caption"]
        except (AttributeError, KeyError, TypeError):
            raise InputError(f"{where}: expected {_ENTRY}.") from None
        captions[name] = captions.get(name, ()) + values.captions(texts, where)
    return {name: whole_clip(texts) for name, texts in captions.items()}


def label(name: str) -> str:
    """Returns the class of a clip such as Fire_007.mp4."""
    return name.rpartition("_")[0]


def carve_validation(ids: Iterable[str]) -> dict[str, str]:
    """Returns "train" or "val" for each id of the training file.

    Val is the last ids of each class, since neighbouring ids are often cut from one source video.
    """
    sides: dict[str, str] = {}
    for _, group in itertools.groupby(sorted(ids), key=label):
        members = list(group)
        kept = len(members) - round(len(members) * VAL_FRACTION)
        sides |= dict.fromkeys(members[:kept], "train") | dict.fromkeys(members[kept:], "val")
    return sides
