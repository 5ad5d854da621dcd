"""Tells which data set a source holds. `data.name` gives only the format of its files."""

import re
from collections.abc import Collection

from capera_jax.annotations import published
from capera_jax.data.datasets import Dataset
from capera_jax.storage.files import expanded

CUSTOM = "custom data"  # A folder's own name is not used, since it may be a client's.

_UCF_CRIME_CLASSES = (
    "Abuse|Arrest|Arson|Assault|Burglary|Explosion|Fighting|RoadAccidents|Robbery|Shooting|"
    "Shoplifting|Stealing|Vandalism|Normal_Videos_?"
)
# For each set in ActivityNet's format, this gives the pattern of its video ids and the fewest
# videos that make a match more than chance.
_BY_VIDEO_IDS = {
    "activitynet": (r"v_[\w-]{11}", 100),
    "UCA": (rf"({_UCF_CRIME_CLASSES})\d+_x264", 1),
    "50 Salads": (r"(rgb-)?(0[1-9]|1\d|2[0-7])-[12]", 40),
}
# The sets that are read as a `folder`, by the names that their caption files are published under.
_BY_CAPTION_FILES = {
    "MSR-VTT": r".*videodatainfo.*\.json|MSR_?VTT(_data)?\.json",
    "MSVD": r"(AllVideoDescriptions|sents_.*_lc_nopunc)\.txt|(video_corpus|MSR Video .*)\.csv",
    "VATEX": r"vatex_.*\.json",
    "YouCook2": r"youcookii_annotations_trainval\.json",
    "COCO": r"dataset_coco\.json|captions_(train|val)201[47]\.json",
    "Flickr8k": r"dataset_flickr8k\.json",
    "Flickr30k": r"dataset_flickr30k\.json",
    "RSICD": r"dataset_rsicd\.json",
}


def data_set_name(dataset: Dataset, source: str) -> str:
    """Returns the name of a published data set, or CUSTOM for one that is not recognised.

    Args:
        dataset: The opened data set.
        source: The `data.source` that it was opened from.
    """
    if dataset.name == "activitynet":
        return _name_by_video_ids(_video_ids(dataset))
    if dataset.name == "folder":
        paths = published.caption_files(expanded(source))
        return _name_by_caption_files([path.name for path in paths])
    return dataset.name


def _video_ids(dataset: Dataset) -> set[str]:
    annotators = (videos for split in dataset.references.values() for videos in split)
    return set().union(*annotators, *dataset.left_out.values())


def _name_by_video_ids(ids: Collection[str]) -> str:
    for name, (pattern, fewest) in _BY_VIDEO_IDS.items():
        if len(ids) >= fewest and all(map(re.compile(pattern).fullmatch, ids)):
            return name
    return CUSTOM


def _name_by_caption_files(file_names: Collection[str]) -> str:
    for name, pattern in _BY_CAPTION_FILES.items():
        if file_names and all(map(re.compile(pattern).fullmatch, file_names)):
            return name
    return CUSTOM
