"""Karpathy's `dataset.json`, in which COCO, Flickr, UCM-captions and RSICD are published."""

import posixpath

from capera_jax.annotations import splits, values
from capera_jax.annotations.records import Annotations, whole_clip
from capera_jax.errors import InputError
from capera_jax.storage.documents import Document

_IMAGES = '"images": [{"filename": "1.tif", "split": "train", "sentences": [...]}, ...]'
_SENTENCES = '"sentences": [{"raw": "..."}, ...]'


def recognises(document: Document) -> bool:
    return "sentences" in document.first_of("images")


def read(document: Document) -> Annotations:
    """An image's id is its file's name. COCO's keep their numbers, as in everyone's predictions."""
    images: Annotations = {}
    keys, path = {"filename", "sentences"}, str(document.path)
    for image, where in values.entries(document.json["images"], keys, path, _IMAGES):
        name = values.video_id(image.get("cocoid", image["filename"]), where)
        if name in images:
            raise InputError(f"{where}: {name} occurs more than once. Keep one entry for it.")
        sentences = values.entries(image["sentences"], {"raw"}, where, _SENTENCES)
        captions = values.any_captions([sentence["raw"] for sentence, _ in sentences], where)
        # "restval" is the rest of COCO's val2014, which everyone trains on.
        split = "train" if image.get("split") == "restval" else image.get("split")
        file = posixpath.join(str(image.get("filepath") or ""), str(image["filename"]))
        if captions:
            images[name] = whole_clip(captions, splits.named(split, where), file)
    return images
