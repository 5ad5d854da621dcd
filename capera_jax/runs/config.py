"""Finding, overriding and checking configs."""

import ast
import difflib
import math
import runpy
import traceback
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from capera_jax.errors import CaperaError, InputError

PACKAGE = Path(__file__).parents[1]
# The configs lie inside the package in a wheel, and beside it in a checkout.
CONFIGS = PACKAGE / "configs" if (PACKAGE / "configs").is_dir() else PACKAGE.parent / "configs"
SIZES = "encoder.sizes"  # Its fields are the chosen backbone's, which checks them itself.

CHOICES = {
    "dtype": ("auto", "float32", "bfloat16"),
    "data.name": ("capera", "activitynet", "folder", "synthetic"),
    "data.scene": ("clips", "stories"),
    "decoder.name": ("transformer", "lstm"),
    "train.schedule": ("constant", "cosine"),
}
RATES = ("memory.dropout", "decoder.dropout")
MAY_BE_ZERO = (
    *RATES,
    "seed",
    "data.workers",
    "train.steps",
    "train.backbone_learning_rate",
    "train.warmup_steps",
    "train.weight_decay",
    "train.clip_norm",
    "train.patience",
    "self_critical.steps",
    "text_only.noise",
    "decode.length_penalty",
    "decode.consensus",
    "decode.window",
)


def get_config(name: str | Path) -> ConfigDict:
    """A new copy of a packaged config ("timesformer"), or of the config in a Python file."""
    packaged = {path.stem: path for path in sorted(CONFIGS.rglob("*.py"))}
    packaged |= {f"sweeps/{path.stem}": path for path in CONFIGS.glob("sweeps/*.py")}
    path = packaged.get(str(name), Path(name).expanduser())
    if not path.is_file():
        names = ", ".join(name for name in packaged if "/" not in name)
        raise InputError(f"There is no config {name}.\nGive a Python file, or one of: {names}.")
    try:
        config = runpy.run_path(str(path))["get_config"]()
    except CaperaError:
        raise
    except Exception as error:
        lines = [
            f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)
        ]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        raise InputError(
            f"{where}: {type(error).__name__}: {error}\n"
            "A config is a Python file whose get_config() returns a ConfigDict."
        ) from error
    if not isinstance(config, ConfigDict):
        raise InputError(f"get_config() in {path} must return a ConfigDict.")
    return config


def flatten(config: ConfigDict | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """The fields by their dotted names."""
    fields: dict[str, Any] = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict | Mapping):
            fields |= flatten(value, f"{prefix}{name}.")
        else:
            fields[f"{prefix}{name}"] = list(value) if isinstance(value, tuple) else value
    return fields


def assign(config: ConfigDict, fields: Mapping[str, Any]) -> ConfigDict:
    """Sets fields by their dotted names. Text is read as the field's type."""
    defaults = flatten(get_config("base"))
    for name, value in fields.items():
        *groups, leaf = name.split(".")
        if ".".join(groups) != SIZES and name not in defaults:
            raise _unknown(name, defaults)
        group = config[".".join(groups)] if groups else config
        with group.ignore_type():
            group[leaf] = parse(name, value, defaults.get(name))
    return config


def parse(name: str, value: Any, like: Any) -> Any:
    """`value` as the type of `like`, or as any Python literal where that is None."""
    if isinstance(like, str):
        return str(value)
    if isinstance(value, str):
        try:
            value = ast.literal_eval(value.capitalize() if isinstance(like, bool) else value)
        except (ValueError, SyntaxError):
            raise _mistyped(name, value, like) from None
    if like is None:
        return value
    if not isinstance(value, int | float) or not math.isfinite(value) or type(like)(value) != value:
        raise _mistyped(name, value, like)
    return type(like)(value)


def _mistyped(name: str, value: Any, like: Any) -> InputError:
    wanted = {bool: "True or False", int: "a whole number", str: "text"}.get(type(like), "a number")
    return InputError(f"{name} must be {wanted}, not {value!r}.")


def _unknown(name: str, known: Mapping[str, Any]) -> InputError:
    same_leaf = [field for field in known if field.split(".")[-1] == name.split(".")[-1]]
    close = same_leaf or difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {' or '.join(close)}?" if close else "docs/configuration.md lists them."
    return InputError(f"There is no config field {name}. {hint}")


def check(config: ConfigDict) -> None:
    """Refuses a config that cannot run, before any work is done."""
    defaults = flatten(get_config("base"))
    fields = {k: v for k, v in flatten(config).items() if not k.startswith(f"{SIZES}.")}
    if missing := sorted(defaults.keys() - fields.keys()):
        raise InputError(
            f"The config lacks {missing[0]}. Build it on a packaged one, such as "
            'capera_jax.get_config("timesformer"); a table of experiments is run by `sweep`.'
        )
    for name, value in fields.items():
        if name not in defaults:
            raise _unknown(name, defaults)
        if name in CHOICES and value not in CHOICES[name]:
            raise InputError(f"{name} must be one of {', '.join(CHOICES[name])}, not {value!r}.")
        if not isinstance(
            value, (int, float) if type(defaults[name]) is float else type(defaults[name])
        ):
            raise _mistyped(name, value, defaults[name])
        if type(defaults[name]) in (int, float) and not name.startswith("mesh."):
            if value < 0 or (value == 0 and name not in MAY_BE_ZERO):
                least = "0 or more" if name in MAY_BE_ZERO else "more than 0"
                raise InputError(f"{name} must be {least}, not {value}.")
            if name in RATES and value >= 1:
                raise InputError(f"{name} must be less than 1, not {value}.")

    decoder, transformer = config.decoder, config.decoder.name == "transformer"
    conflicts = {
        "decoder.width must be a multiple of decoder.heads.": (
            transformer and decoder.width % decoder.heads
        ),
        "decoder.weights are GPT-2's, so they need decoder.name=transformer.": (
            not transformer and decoder.weights != "random"
        ),
        f"decode.max_length must not exceed decoder.max_tokens, which is {decoder.max_tokens}.": (
            config.decode.max_length > decoder.max_tokens
        ),
        "decode.consensus samples captions, so set it to 0 to search with decode.beam_size.": (
            config.decode.consensus and config.decode.beam_size > 1
        ),
        "train.accumulate must not exceed train.batch_size.": (
            config.train.accumulate > config.train.batch_size
        ),
        "The DNC reads cached features, so it needs encoder.frozen=True.": (
            config.memory.enabled and not config.encoder.frozen
        ),
        "encoder.centre is for clips' cached features, so it needs encoder.frozen and no DNC.": (
            config.encoder.centre and (config.memory.enabled or not config.encoder.frozen)
        ),
        "self_critical.samples must be 2 or more, since each is judged against the others.": (
            config.self_critical.samples < 2
        ),
        "text_only needs a frozen, pretrained encoder.name=siglip, no DNC and no self_critical.": (
            config.text_only.enabled
            and (
                (config.encoder.name, config.encoder.frozen) != ("siglip", True)
                or config.encoder.weights == "random"
                or config.memory.enabled
                or config.self_critical.steps
            )
        ),
        "data.augment needs encoder.frozen=False: a frozen backbone sees each clip only once.": (
            config.data.augment and config.encoder.frozen
        ),
    }
    for message, holds in conflicts.items():
        if holds:
            raise InputError(message)
