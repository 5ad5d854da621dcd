"""MSR-VTT's `videodatainfo` (Xu et al. 2016): a list of videos, and a list of their sentences."""

from collections import defaultdict

from capera_jax.annotations import splits, values
from capera_jax.annotations.records import Annotations, whole_clip
from capera_jax.storage.documents import Document

_VIDEOS = '"videos": [{"video_id": "video0", "split": "train"}, ...]'
_SENTENCES = '"sentences": [{"video_id": "video0", "caption": "..."}, ...]'


def recognises(document: Document) -> bool:
    return "video_id" in document.first_of("videos") | document.first_of("sentences")


def read(document: Document) -> Annotations:
    """A video's "start time" and "end time" say where it was cut from, and are not read."""
    content, path = document.json, str(document.path)
    split_of = {}
    for video, where in values.entries(content.get("videos", []), {"video_id"}, path, _VIDEOS):
        split = "val" if video.get("split") == "validate" else video.get("split")
        split_of[values.video_id(video["video_id"], where)] = splits.named(split, where)
    captions: dict[str, tuple[str, ...]] = defaultdict(tuple)
    sentences = content.get("sentences", [])
    for row, where in values.entries(sentences, {"video_id", "caption"}, path, _SENTENCES):
        name = values.video_id(row["video_id"], where)
        captions[name] += values.any_captions(row["caption"], where)
    # People cut a part out of the set by shortening "videos" alone.
    listed = split_of or captions
    return {
        name: whole_clip(captions[name], split_of.get(name)) for name in listed if captions[name]
    }
