"""VATEX (Wang et al. 2019): a file for each split, whose English captions are read."""

from capera_jax.annotations import values
from capera_jax.annotations.records import Annotations, whole_clip
from capera_jax.storage.documents import Document

_EXAMPLE = '[{"videoID": "YouTubeID_Start_End", "enCap": ["...", ...]}, ...]'


def recognises(document: Document) -> bool:
    return "videoID" in document.first_of() and "image_id" not in document.first_of()


def read(document: Document) -> Annotations:
    captions: dict[str, tuple[str, ...]] = {}
    for entry, where in values.entries(document.json, {"videoID"}, str(document.path), _EXAMPLE):
        name = values.video_id(entry["videoID"], where)
        captions[name] = captions.get(name, ()) + values.any_captions(entry.get("enCap", []), where)
    return {name: whole_clip(texts) for name, texts in captions.items() if texts}
