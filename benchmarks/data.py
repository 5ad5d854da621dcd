"""The folder of real data for benchmarks and tests. That data is never part of the project."""

import os
from pathlib import Path

DATA = Path(os.environ.get("CAPERA_DATA", Path(__file__).parents[2] / "shared" / "data"))
HALVES = ("choosing", "reporting")


def drone_clips(half: str) -> list[Path]:
    """Returns every second drone clip by name. The reporting half begins with the first."""
    return sorted((DATA / "drone").glob("*.mp4"))[half == "choosing" :: 2]
