"""Times the whole commands that prepare data, train, score and export, each in a new process.

`python -m benchmarks.commands --checkout=DIR` times another checkout's code on the same inputs.
The captions and the media are real, as are the features of UCA and 50 Salads. Every backbone, and
the video-language model, is a toy with random weights, so that no feature takes long to compute.
A training includes its compiling. Only the parts in WITH_METEOR can find Java.
"""

import argparse
import json
import os
import statistics
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.command import flags, python
from benchmarks.compare import write_captions
from benchmarks.data import DATA
from benchmarks.parts import Report, Result, add_only_flag
from benchmarks.timing import peak_memory_gb
from capera_jax.evaluation.learning_curves import read_rows
from tests.support.siglip_files import write_siglip
from tests.support.smolvlm_files import write_smolvlm

ROOT = Path(__file__).parents[1]
WITH_METEOR = {"clips", "evaluate", "score"}
# It has SigLIP's width, so that the decoder and its batches have their real sizes.
TOY_SIZES = {"image_size": 16, "width": 768, "layers": 1, "heads": 12, "hidden": 16}
TOY_BACKBONE = {f"encoder.sizes.{name}": size for name, size in TOY_SIZES.items()}
TOY_BACKBONE["encoder.weights"] = "random"
GREEDY = {"decode.consensus": 0}
VAL_ONLY = {"train.score_test": False}


@dataclass(frozen=True)
class Commands:
    """Runs one checkout's commands, with their cache and their results in a scratch folder."""

    checkout: Path
    scratch: Path
    meteor: bool

    def python(self, *arguments: str | Path) -> Result:
        """Returns the time of a Python process, with its system time and its peak memory."""
        environment = os.environ if self.meteor else os.environ | {"PATH": ""}
        seconds, usage = python(*arguments, cwd=self.checkout, env=environment)
        memory = peak_memory_gb(usage)
        return {"seconds": seconds, "system_seconds": usage.ru_stime, "peak_memory_gb": memory}

    def capera(self, *arguments: str | Path) -> Result:
        return self.python("-m", "capera_jax.main", *arguments)

    def on_data(self, command: list[str], source: str, fields: dict[str, Any]) -> Result:
        """Runs a command on one of the real data sets."""
        places = {"data.source": DATA / source, "cache_dir": self.scratch / "cache"}
        return self.capera(*command, *flags(places | fields))

    def train(self, name: str, config: str, source: str, fields: dict[str, Any]) -> Result:
        """Trains in the workdir `name`, and adds the time of a step in each stage."""
        workdir = self.scratch / name
        command = ["train", f"--config={config}", f"--workdir={workdir}"]
        figures = self.on_data(command, source, fields)
        rows = read_rows(workdir)
        stored = json.loads((workdir / "config.json").read_text("utf-8"))
        size = stored["config"]["train"]["batch_size"]
        for stage, is_second in (("step", False), ("self_critical_step", True)):
            # The fastest row has no compiling in it.
            if own := [row for row in rows if ("reward" in row) == is_second]:
                fastest = max(own, key=lambda row: row["examples_per_second"])
                figures[f"{stage}_seconds"] = size / fastest["examples_per_second"]
                figures[f"{stage}_input_wait"] = fastest["input_wait"]
        return figures

    @property
    def model(self) -> Path:
        """The workdir of the part `clips`, which is trained now if that part has not run."""
        if not (self.scratch / "clips" / "finished").exists():
            clips(self)
        return self.scratch / "clips"


def named(**results: Result) -> Result:
    """Joins the figures of several commands, each under its name."""
    return {f"{name}_{key}": x for name, figures in results.items() for key, x in figures.items()}


def steps(count: int, rows: int = 5) -> dict[str, int]:
    return {"train.steps": count, "train.log_every": count // rows}


def start_up(commands: Commands) -> Result:
    """The median of five starts that do no work."""
    starts = {
        "version": partial(commands.capera, "--version"),
        "help": partial(commands.capera, "--help"),
        "import": partial(commands.python, "-c", "import capera_jax"),
    }
    return {
        f"{name}_seconds": statistics.median(start()["seconds"] for _ in range(5))
        for name, start in starts.items()
    }


def prepare(commands: Commands) -> Result:
    """MSVD's 56 clips, MSR-VTT's 3,895, and those again with the cache full."""
    on = partial(commands.on_data, ["prepare", "--config=msrvtt"], fields=TOY_BACKBONE)
    return named(small=on("msvd"), large=on("msrvtt"), again=on("msrvtt"))


def clips(commands: Commands) -> Result:
    """The decoder of `msrvtt` on cached features, and then the scores of 744 clips."""
    commands.on_data(["prepare", "--config=msrvtt"], "msrvtt", TOY_BACKBONE)
    return commands.train("clips", "msrvtt", "msrvtt", TOY_BACKBONE | GREEDY | steps(30))


def dnc(commands: Commands) -> Result:
    """The DNC of `uca`, with a self-critical stage."""
    fields = steps(8, rows=4) | {"self_critical.steps": 4, "train.shapes": 1}
    return commands.train("dnc", "uca", "uca", fields | GREEDY | VAL_ONLY)


def pooled_dnc(commands: Commands) -> Result:
    """The DNC of `salads` without its localiser, whose steps are so short that input matters."""
    fields = steps(200) | {"localiser.enabled": False}
    return commands.train("pooled_dnc", "salads", "salads", fields)


def localiser(commands: Commands) -> Result:
    """`salads`, and then the scores of its true and its found events."""
    return commands.train("localiser", "salads", "salads", steps(50))


def text_only(commands: Commands) -> Result:
    """`ucm_text_only`, with the preparing of UCM's captions and of 420 photos."""
    weights = {"encoder.weights": write_siglip(commands.scratch / "siglip")}
    fields = weights | steps(20) | GREEDY | VAL_ONLY
    return commands.train("text_only", "ucm_text_only", "ucm", fields)


def vlm(commands: Commands) -> Result:
    """`uavic`, which trains LoRA, with the preparing of 972 photos."""
    weights = {"encoder.weights": write_smolvlm(commands.scratch / "smolvlm")}
    return commands.train("vlm", "uavic", "uavic", weights | steps(20) | {"train.shapes": 1})


def evaluate(commands: Commands) -> Result:
    """The model of `clips` on MSR-VTT's 500 test clips."""
    return commands.capera("evaluate", f"--model={commands.model}")


def evaluate_in_python(commands: Commands) -> Result:
    """The same on the 244 val clips, through `capera_jax.evaluate`."""
    program = "import sys, capera_jax; capera_jax.evaluate(sys.argv[1], split='val')"
    return commands.python("-c", program, commands.model)


def score(commands: Commands) -> Result:
    """A sample of dense captions by ActivityNet's protocol, and 3,000 clips of 20 references."""
    given, folder = DATA / "reference_scores", commands.scratch
    dense = [f"--references={given}/activitynet_val_{number}.json" for number in (1, 2)]
    dense += [f"--predictions={given}/activitynet_dense_predictions.json", "--protocol=activitynet"]
    write_captions(folder)
    corpus = [f"--predictions={folder}/a", f"--references={folder}/references"]
    return named(small=commands.capera("score", *dense), large=commands.capera("score", *corpus))


def export(commands: Commands) -> Result:
    """The model of `clips`."""
    with tempfile.TemporaryDirectory() as output:
        return commands.capera("export", f"--model={commands.model}", f"--output={output}")


TRAININGS = (clips, dnc, pooled_dnc, localiser, text_only, vlm)
PARTS: dict[str, Callable[[Commands], Result]] = {
    part.__name__: part
    for part in (start_up, prepare, *TRAININGS, evaluate, evaluate_in_python, score, export)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--checkout", type=Path, default=ROOT, help="The code to time.")
    parser.add_argument("--scratch", type=Path, help="Keeps the cache and runs for other parts.")
    add_only_flag(parser, PARTS)
    given, report = parser.parse_args(), Report()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = (given.scratch or Path(temporary)).absolute()
        scratch.mkdir(parents=True, exist_ok=True)
        for name in given.only or PARTS:
            commands = Commands(given.checkout, scratch, meteor=name in WITH_METEOR)
            report.run(name, partial(PARTS[name], commands))
    report.exit_if_any_failed()


if __name__ == "__main__":
    main()
