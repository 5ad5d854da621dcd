"""Takes private paths out of the settings that go into exports, scores, reports and tables.

Any part of a path may name a user or a client, the last part included, so none of it is kept.
"""

import os
import re
from pathlib import Path
from typing import Any

from huggingface_hub import constants as hub_constants

from capera_jax.config.policy import Policy
from capera_jax.config.reading import flat_fields, policy_of, with_overrides
from capera_jax.config.settings import Settings
from capera_jax.storage.public_names import file_name
from capera_jax.weights import hub

WITHHELD = "(private path)"  # It takes a path's place. No hub id can be spelled like this.

_KEYWORDS = ("random", "words")  # These stand for no weights and no tokenizer.
# These weights are downloaded by hand, and their licences are known by these file names.
_PUBLISHED_FILE = re.compile(
    r"TimeSformer_divST_\d+x\d+_\d+_(K400|K600|SSv2|HowTo100M)\.pyth"
    r"|c3d\.pickle|c3d-pretrained\.pth|c3d_sports1m_pretrain_\d+-[0-9a-f]+\.pth"
)
_PUBLISHED_REPOSITORY = re.compile(r"facebook/timesformer-.*|timm/maxvit_.*|.*@[0-9a-f]{40}")
_LOOKS_LIKE_PATH = re.compile(r"(~|\.{0,2}[/\\]|[A-Za-z]:[/\\]|\w+://).*|.*[/\\].*\.[A-Za-z]\w*")


def without_private_paths(settings: Settings) -> Settings:
    """Returns the settings with WITHHELD in the place of each path."""
    fields = flat_fields(settings)
    public = {name: public_value(name, value) for name, value in fields.items()}
    return with_overrides(settings, {name: x for name, x in public.items() if x != fields[name]})


def public_value(field: str, value: Any) -> Any:
    """Returns what may be shown of the value of the config field with this dotted name."""
    if isinstance(value, list | tuple):
        return type(value)(public_value(field, member) for member in value)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    policy, default = policy_of(field), flat_fields(Settings()).get(field)
    if not isinstance(value, str) or Policy.PUBLIC in policy or value in ("", default):
        return value
    if Policy.PATH in policy:
        return WITHHELD
    if Policy.HUB_ID_OR_PATH in policy:
        return _public_source(value)
    return WITHHELD if _is_path(value) else value  # A plugin may add fields that hold paths.


def withheld_fields(settings: Settings) -> tuple[str, ...]:
    """Returns the dotted names of the fields from which a path was taken out."""
    return tuple(name for name, value in flat_fields(settings).items() if WITHHELD in str(value))


def _public_source(source: str) -> str:
    """Returns a keyword or a hub id as it is, and of a path at most a published file name."""
    if source in _KEYWORDS or _is_on_the_hub(source):
        return source
    return name if _PUBLISHED_FILE.fullmatch(name := file_name(source)) else WITHHELD


def _is_on_the_hub(source: str) -> bool:
    """Returns whether a source is surely a hub id. A relative path can have the same form."""
    if not hub.is_hub_id(source):
        return False
    repository, _ = hub.split_revision(source)
    downloads = Path(hub_constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}")
    is_known = repository in hub.COMMITS or bool(_PUBLISHED_REPOSITORY.fullmatch(source))
    return is_known or downloads.is_dir()


def _is_path(text: str) -> bool:
    # Path.exists raises an error for a long text.
    exists = "/" in text and os.path.exists(text)  # noqa: PTH110
    return exists or bool(_LOOKS_LIKE_PATH.fullmatch(text) and not _is_on_the_hub(text))
