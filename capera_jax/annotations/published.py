"""Finds a benchmark's caption files in a folder, by the names that they are published under."""

from pathlib import Path

from capera_jax.annotations import metadata, msvd
from capera_jax.errors import InputError, first_few
from capera_jax.storage.documents import Document

# The files that match one pattern are the parts of one set. Recognising them by content would
# mean parsing every file beside them, such as COCO's 450 MB of boxes.
_PATTERNS = (
    "*videodatainfo*.json",
    "MSRVTT_data.json",
    "vatex_*.json",
    "youcookii_annotations_trainval.json",
    "AllVideoDescriptions.txt",
    "sents_*_lc_nopunc.txt",
    "video_corpus.csv",
    "MSR Video Description Corpus.csv",
    "dataset.json",
    "dataset_coco.json",
    "dataset_flickr8k.json",
    "dataset_flickr30k.json",
    "dataset_rsicd.json",
    "captions*.json",
)
# Copies of MSR-VTT often have this one as well as the files above, which are then preferred.
_FALLBACK = "MSR_VTT.json"
_FOLDERS = ("annotations", "annotation")


def root(source: Path) -> Path:
    """Returns the folder under which a benchmark's media lie."""
    if source.is_dir():
        return source
    folder = source.absolute().parent
    return folder.parent if folder.name.lower() in _FOLDERS else folder


def caption_files(source: Path) -> list[Path]:
    """Returns the benchmark files that `source` is or holds, or [] if it is metadata."""
    if not source.is_dir():
        return [source] if source.is_file() and not _is_metadata(Document(source)) else []
    if any(metadata.files_in(source).values()):
        return []
    folders = [source, *(source / name for name in _FOLDERS)]
    matches = ([path for at in folders for path in sorted(at.glob(name))] for name in _PATTERNS)
    sets = list(filter(None, matches))
    if len(sets) > 1:
        raise InputError(
            f"{source} holds several sets of captions: "
            f"{first_few([paths[0].name for paths in sets])}. "
            "Keep one there, or give the path of the file to use."
        )
    return sets[0] if sets else [path for at in folders for path in at.glob(_FALLBACK)][:1]


def _is_metadata(document: Document) -> bool:
    if document.path.suffix.lower() == ".jsonl" or document.path.stem.lower() == "metadata":
        return True  # The file is not read, so that a warm start stays quick.
    if msvd.recognises(document):
        return False
    return metadata.recognises(document) or bool(metadata.first_row(document))
