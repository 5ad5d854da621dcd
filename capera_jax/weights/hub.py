"""Downloads files from the Hugging Face hub, each repository at one commit."""

import contextlib
import re
from collections.abc import Sequence
from pathlib import Path

import huggingface_hub
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils import are_progress_bars_disabled

from capera_jax.errors import explained
from capera_jax.progress import ProgressBar, draws_bars

# A bare name stands for this commit. Never change one, since models and catalogues that were stored
# under the bare name need it. A new architecture can write owner/name@commit in its config instead.
COMMITS = {
    "google-bert/bert-base-uncased": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "google/siglip-base-patch16-224": "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed",
    "google/siglip2-base-patch16-224": "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2",
    "google/vit-base-patch16-224": "3f49326eb077187dfe1c2a2bb15fbd74e6ab91e3",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "a10cc1512eabd3dde888204e902eca88bddb4951",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "31b70e2e869a7173562077fd711b654946d38674",
    "HuggingFaceTB/SmolVLM2-256M-Video-Instruct": "9cda5c165b28c68a52e9bb542d2b89f0f6963709",
    "HuggingFaceTB/SmolVLM2-500M-Video-Instruct": "4cde9d208e19519c36917aa170fffc7e381aa0ad",
    "HuggingFaceTB/SmolVLM2-2.2B-Instruct": "be92141c8d0ceb98596a923c308ac2bbb4a7c466",
    "openai-community/gpt2": "607a30d783dfa663caf39e06633721c8d4cfcd7e",
}
_HUB_ID = re.compile(r"(?P<repository>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>\w[\w.-]*))?")


class DownloadError(Exception):
    """Reports a failed download. Its message is the cause, as a clause for a longer sentence."""


def is_hub_id(source: str) -> bool:
    """Returns whether the source has the form owner/name[@revision] and is not a local path."""
    return bool(_HUB_ID.fullmatch(source)) and not Path(source).exists()


def split_revision(source: str) -> tuple[str, str | None]:
    """Splits owner/name@revision in two. A bare name or a path has no revision."""
    parts = _HUB_ID.fullmatch(source)
    return (
        (parts["repository"], parts["revision"]) if parts and is_hub_id(source) else (source, None)
    )


def at_commit_of(source: str, file: Path) -> str:
    """Returns owner/name@commit for a file that `fetch` gave for this hub id."""
    repository, _ = split_revision(source)
    return f"{repository}@{file.parent.name}"  # The cache has one folder for each commit.


def fetch(source: str, names: Sequence[str], with_config: bool = False) -> Path:
    """Returns the first of these files that the repository holds, from the local cache if it can.

    Args:
        source: A hub id, with or without a revision.
        names: File names, in order of preference.
        with_config: Whether a download also brings config.json, where the repository has one.

    Raises:
        DownloadError: The file is not in the cache, and cannot be downloaded.
    """
    repository, named = split_revision(source)
    revision = named or COMMITS.get(repository, "main")
    try:
        cached = _from_cache(repository, revision, names)
        return cached or _download(repository, revision, names, with_config)
    except Exception as error:  # hf_xet raises RuntimeError, and errors of its own.
        # A machine without a network may have filled its cache at another commit than ours.
        if not named and revision != "main" and (cached := _from_cache(repository, "main", names)):
            return cached
        if isinstance(error, DownloadError) or explained(error):  # A full disk is one such.
            raise
        raise DownloadError(_cause(error, revision)) from error


def _from_cache(repository: str, revision: str, names: Sequence[str]) -> Path | None:
    for name in names:
        cached = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
    return None


def _download(repository: str, revision: str, names: Sequence[str], with_config: bool) -> Path:
    def download(name: str) -> str:
        bar = _logging_bar(f"Downloading {name} of {repository}")
        return huggingface_hub.hf_hub_download(repository, name, revision=revision, tqdm_class=bar)

    if with_config:  # It comes first, since weights in the cache are used without the network.
        with contextlib.suppress(hub_errors.RemoteEntryNotFoundError):
            download("config.json")
    for name in names:
        with contextlib.suppress(hub_errors.RemoteEntryNotFoundError):
            return Path(download(name))
    raise DownloadError(f"that hub repository holds no {' or '.join(names)}")


def _logging_bar(title: str) -> type[ProgressBar] | None:
    """The hub draws its own bars on a terminal, but would leave a log silent for gigabytes."""

    class LoggingBar(ProgressBar):
        def __init__(self, total: int | None = None, initial: int = 0, **_: object) -> None:
            super().__init__(desc=title, total=total, initial=initial, unit="B", unit_scale=True)

    return None if draws_bars() or are_progress_bars_disabled() else LoggingBar


def _cause(error: Exception, revision: str) -> str:
    if isinstance(error, hub_errors.GatedRepoError):
        return "that hub repository is gated (accept its terms, then run `hf auth login`)"
    if isinstance(error, hub_errors.RepositoryNotFoundError | hub_errors.HFValidationError):
        return "the hub knows no such id (for a private one, run `hf auth login`)"
    if isinstance(error, hub_errors.RevisionNotFoundError):
        return f"that hub repository has no revision {revision} (name another as owner/name@commit)"
    original = error.__cause__ or error
    reason = str(original).strip().partition("\n")[0].rstrip(".") or type(original).__name__
    if isinstance(error, hub_errors.LocalEntryNotFoundError | hub_errors.HfHubHTTPError):
        return f"the hub cannot be reached or refused the download ({reason})"
    return (
        f"the download failed ({reason}). Run the command again; if a firewall blocks the hub's "
        "Xet storage, set HF_HUB_DISABLE_XET=1"
    )
