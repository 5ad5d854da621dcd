"""Runs one benchmark in the environment that holds its peer, and prints a line of JSON."""

import argparse
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
ENVIRONMENTS = {
    "decoder": ".venv-peers",
    "search": ".venv-peers",
    "encoder": ".venv-peers",
    "metrics": ".venv-peers",
    "compare": ".venv-peers",
    "maxvit": ".venv-timm",
    "dnc": ".venv-peers",
    "siglip": ".venv-peers",
    "vlm": ".venv-peers",
    "openvino": ".venv-openvino",
    "openvino_encoder": ".venv-openvino",
    "input": ".venv-peers",
    "cuts": ".venv-peers",
    "dense": ".venv-peers",
    "salads_baselines": ".venv",
    "story_position": ".venv",
    "motion": ".venv",
    "confidence": ".venv",
    "siglip_score": ".venv",
    "warm_start": ".venv",
    "indexing": ".venv",
    "shortcuts": ".venv",
    "long_flights": ".venv",
    "large_card": ".venv",
    "large_search": ".venv",
    "large_page": ".venv",
    "idle_index": ".venv",
    "ray_driver": ".venv",
    "telemetry": ".venv",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("name", choices=ENVIRONMENTS)
    parser.add_argument("flags", nargs=argparse.REMAINDER, help="NAME --help lists them.")
    arguments = parser.parse_args()
    name = arguments.name
    environment = ROOT / ENVIRONMENTS[name]
    if Path(sys.prefix).resolve() != environment.resolve():
        make = ["make", "--silent", "-C", str(ROOT), f"{environment.name}/ready"]
        subprocess.run(make, check=True, stdout=sys.stderr)
        python = str(environment / "bin" / "python")
        os.execv(python, [python, "-m", "benchmarks", name, *arguments.flags])
    benchmark = importlib.import_module(f"benchmarks.{name}")
    flags = argparse.ArgumentParser(prog=f"{parser.prog} {name}", description=benchmark.__doc__)
    if hasattr(benchmark, "add_flags"):
        benchmark.add_flags(flags)
    result = benchmark.run(**vars(flags.parse_args(arguments.flags)))
    print(json.dumps({"benchmark": name} | {key: round(value, 3) for key, value in result.items()}))


if __name__ == "__main__":
    main()
