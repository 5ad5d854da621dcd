"""Gathers the wheels that an offline GPU image lacks. It needs only pip and a package index."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "build" / "wheels"
MOST_BYTES = 55_000_000
# The image has Python 3.12 on x86-64. pip matches each version of glibc exactly.
PLATFORMS = ("manylinux2014", *(f"manylinux_2_{glibc}" for glibc in range(17, 29)))
IMAGE = ("--python-version=3.12", *(f"--platform={name}_x86_64" for name in PLATFORMS))


def pip(*arguments: str | Path) -> None:
    if subprocess.call([sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps"]):
        sys.exit(f"`pip {arguments[0]}` failed. Its message is above.")


def gather(folder: Path) -> int:
    """Replaces the wheels in the folder, and returns their size in bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        pip("download", *IMAGE, f"--dest={scratch}", "-r", ROOT / "requirements-bundle.txt")
        # These are pure Python, so a wheel that is built here also runs there.
        if sources := sorted(Path(scratch).glob("*.tar.gz")):
            pip("wheel", f"--wheel-dir={scratch}", *sources)
        folder.mkdir(parents=True, exist_ok=True)
        for old in folder.glob("*.whl"):  # Two versions of one package would stop the install.
            old.unlink()
        for wheel in Path(scratch).glob("*.whl"):
            shutil.move(wheel, folder)
    return sum(wheel.stat().st_size for wheel in folder.glob("*.whl"))


def install(target: Path) -> None:
    """Unpacks the bundle into a folder for PYTHONPATH, and leaves the image as it is."""
    if not (wheels := sorted(FOLDER.glob("*.whl"))):
        sys.exit(
            f"There are no wheels in {FOLDER}. Run `python -m benchmarks.offline.bundle` on a "
            "machine with a package index, and copy that folder here."
        )
    # An image may set pip constraints of its own, which --isolated leaves out.
    options = ("--isolated", "--no-index", "--no-compile", "--no-cache-dir")
    pip("install", *options, f"--target={target}", *wheels)


def main() -> None:
    argparse.ArgumentParser(
        prog="python -m benchmarks.offline.bundle", description=__doc__
    ).parse_args()
    size = gather(FOLDER)
    print(f"{FOLDER} holds {size / 1e6:.1f} MB of wheels.")
    if size > MOST_BYTES:
        sys.exit(f"That is over the limit of {MOST_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main()
