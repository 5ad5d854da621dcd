"""The folder of real data for benchmarks and tests. That data is never part of the project."""

import os
from pathlib import Path

DATA = Path(os.environ.get("CAPERA_DATA", Path(__file__).parents[2] / "shared" / "data"))
