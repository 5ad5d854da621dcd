"""Times the whole commands that caption, index and search real footage with the default models.

Each command runs once before it is timed, so that its weights are converted and its programs
compiled. With `--against`, another checkout's code is timed in turn, and the ratios are its times
divided by ours. `search` needs the catalogue of `index`.
"""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks.command import python
from benchmarks.data import DATA
from benchmarks.parts import add_only_flag
from benchmarks.timing import peak_memory_gb

ROOT = Path(__file__).parents[1]
DRONE, PHOTOS = DATA / "drone", 20
CLIP = DRONE / "mountain_valley.mp4"
QUICK_ROUNDS = 3  # A command of a few seconds gets the median of so many runs.
# Each part has its arguments and its rounds. {} stands for a scratch folder of the checkout's own.
PARTS = {
    "index": (["index", DRONE, "--output={}/index"], 1),
    "search": (["search", "--index={}/index", "smoke over a forest"], QUICK_ROUNDS),
    "nocaptions": (["index", DRONE, "--output={}/nocaptions", "--nocaptions"], 1),
    "photos": (["index", "{}/../pictures", "--output={}/photos"], 1),
    "caption": (["caption", CLIP], QUICK_ROUNDS),
    "question": (["caption", CLIP, "--prompt=Is there smoke?"], QUICK_ROUNDS),
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--against", type=Path, help="Another checkout, such as a release's.")
    parser.add_argument("--warm", action="store_true", help="Leaves out the untimed runs.")
    add_only_flag(parser, PARTS)


def timed(part: str, checkout: Path, scratch: Path) -> tuple[float, float]:
    """Returns the seconds and the peak memory of a part. An `index` starts with no catalogue."""
    shutil.rmtree(scratch / part, ignore_errors=True)
    scratch.mkdir(exist_ok=True)
    arguments = [str(argument).replace("{}", str(scratch)) for argument in PARTS[part][0]]
    seconds, usage = python("-m", "capera_jax.main", *arguments, cwd=checkout)
    return seconds, peak_memory_gb(usage)


def run(
    against: Path | None = None, warm: bool = False, only: list[str] | None = None
) -> dict[str, float]:
    checkouts, figures = {"ours": ROOT} | ({"other": against} if against else {}), {}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (scratch / "pictures").mkdir()
        for photo in sorted((DATA / "uavic").rglob("*.jpg"))[:PHOTOS]:
            shutil.copy(photo, scratch / "pictures")
        for part in only or PARTS:
            rounds = [
                {name: timed(part, code, scratch / name) for name, code in checkouts.items()}
                for _ in range(PARTS[part][1] + (not warm))
            ][not warm :]
            ours, *other = (statistics.median(one[name][0] for one in rounds) for name in checkouts)
            figures |= {f"{part}_seconds": ours, f"{part}_memory_gb": rounds[-1]["ours"][1]}
            if other:
                figures |= {f"{part}_other_seconds": other[0], f"{part}_ratio": other[0] / ours}
    return figures
