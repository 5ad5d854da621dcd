"""The flags. absl parses them, into a set of our own: libraries add many to its global one."""

import logging
from collections.abc import Sequence
from typing import Any

from absl import flags

from capera_jax.errors import InputError

OVERRIDE = "config."
log = logging.getLogger(__name__)


def define() -> flags.FlagValues:
    ours = flags.FlagValues()
    flags.DEFINE_string("config", None, "A Python file, or the name of a packaged config.", ours)
    flags.DEFINE_string("workdir", None, "The run's folder; by default runs/<config name>.", ours)
    flags.DEFINE_string("profile", None, "Steps to trace, as FIRST:LAST.", ours)
    flags.DEFINE_list("seeds", None, "The seeds of each row, such as 0,1,2.", ours)
    flags.DEFINE_string("device", None, "The GPU to plan for: h100, a100 or l4.", ours)
    flags.DEFINE_integer("devices", None, "How many to plan for.", 1, 2048, ours)
    flags.DEFINE_string("model", None, "A workdir, an export, smolvlm or smolvlm_500m.", ours)
    flags.DEFINE_string("prompt", None, "What to ask of each window or photo.", ours)
    flags.DEFINE_string("checkpoint", None, "best, latest or a step.", ours)
    flags.DEFINE_string("split", None, "train, val or test.", ours)
    flags.DEFINE_boolean("follow", None, "Score each new checkpoint of a running job.", ours)
    flags.DEFINE_string("output", None, "The file or folder to write.", ours)
    flags.DEFINE_boolean("overwrite", None, "Replace --output if it exists.", ours)
    flags.DEFINE_string(
        "format", None, "text, json or jsonl; for caption also srt, vtt, csv or html.", ours
    )
    flags.DEFINE_float(
        "window", None, "Seconds for each caption; 0 is a whole file.", flag_values=ours
    )
    flags.DEFINE_string("segments", None, "auto finds the events; or a JSON file of them.", ours)
    flags.DEFINE_boolean("captions", None, "--nocaptions indexes for search alone.", ours)
    flags.DEFINE_boolean("places", None, "--noplaces keeps them off the page and the CSV.", ours)
    flags.DEFINE_boolean("prune", None, "Forget footage that has gone from the paths.", ours)
    flags.DEFINE_string("embedder", None, "The hub id or folder of a catalogue's SigLIP.", ours)
    flags.DEFINE_string("index", None, "The folder that `index` wrote.", ours)
    flags.DEFINE_integer("top", None, "How many moments for each query.", 1, 10_000, ours)
    flags.DEFINE_multi_string("predictions", None, "A file of captions to score", ours)
    flags.DEFINE_multi_string("references", None, "A file of true captions", ours)
    flags.DEFINE_string("protocol", None, "corpus, activitynet or paragraph.", ours)
    flags.DEFINE_string("per_clip", None, "A CSV file for each clip's scores.", ours)
    flags.DEFINE_string("dtype", None, "Of an export's weights: float32 or bfloat16.", ours)
    flags.DEFINE_string("coordinator", None, "HOST:PORT, outside TPU pods and Slurm.", ours)
    flags.DEFINE_integer("num_processes", None, "How many join the coordinator.", flag_values=ours)
    flags.DEFINE_integer("process_id", None, "This one's number, from 0.", flag_values=ours)
    return ours


def parse(arguments: Sequence[str]) -> tuple[list[str], dict[str, Any]]:
    """The plain words, and the flags that were given. Each --config.a.b goes under "overrides"."""
    ours = define()
    arguments = [*map(_with_value, arguments, [*arguments[1:], "--"])]
    for field in {word[2:].partition("=")[0] for word in arguments if _is_override(word)}:
        flags.DEFINE_string(field, None, "A field of the config.", ours)
    try:
        _, *words = ours(["capera", *arguments])
    except flags.Error as error:
        raise InputError(f"{error}\n`capera --help` lists the flags.") from error
    _check_repeats(ours)
    given: dict[str, Any] = {}
    for name in ours:
        if ours[name].present and name.startswith(OVERRIDE):
            given.setdefault("overrides", {})[name.removeprefix(OVERRIDE)] = ours[name].value
        elif ours[name].present:
            given[name] = ours[name].value
    return words, given


def _check_repeats(ours: flags.FlagValues) -> None:
    """The last wins, as scripts expect. But a flag that names a file reads as if it added one."""
    for name in ("config", "index", "model", "output", "per_clip", "segments", "split"):
        if ours[name].present > 1:
            log.warning("--%s is given more than once; only %s counts.", name, ours[name].value)


def _is_override(argument: str) -> bool:
    return argument.startswith(f"--{OVERRIDE}")


def _with_value(argument: str, following: str) -> str:
    """Like a boolean flag, a field that no value follows is true."""
    bare = _is_override(argument) and "=" not in argument and following.startswith("--")
    return f"{argument}=true" if bare else argument
