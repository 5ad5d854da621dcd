"""YouCook2's timed steps (Zhou et al. 2018), which are ActivityNet's in another arrangement."""

from dataclasses import replace

from capera_jax.annotations import activitynet, splits, values
from capera_jax.annotations.records import Annotations
from capera_jax.errors import InputError
from capera_jax.storage.documents import Document

_ENTRY = '{"duration": 9.5, "annotations": [{"segment": [0, 4], "sentence": "..."}, ...]}'


def recognises(document: Document) -> bool:
    return isinstance(document.json, dict) and isinstance(document.json.get("database"), dict)


def read(document: Document) -> Annotations:
    videos = {}
    for name, entry in document.json["database"].items():
        where = f"{document.path}, {name}"
        try:
            duration, steps = values.seconds(entry["duration"], where), entry["annotations"]
            spans = [activitynet.span(step["segment"], where) for step in steps]
            sentences = [step["sentence"] for step in steps]
        except (KeyError, TypeError, ValueError):
            raise InputError(f"{where}: expected {_ENTRY}.") from None
        video = activitynet.timed(duration, spans, sentences, where)
        videos[name] = replace(video, split=splits.named(entry.get("subset"), where))
    return videos
