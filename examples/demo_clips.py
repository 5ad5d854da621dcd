"""Writes the demo's 250 test clips and their captions to demo_clips/, as a `folder` data set."""

import json
from pathlib import Path

from capera_jax.data.sources.synthetic import list_synthetic

folder = Path("demo_clips")
folder.mkdir(exist_ok=True)
with (folder / "metadata.jsonl").open("w") as metadata:
    for entry in list_synthetic("clips", examples=2000).splits["test"]:
        (folder / entry.id).write_bytes(entry.media.read())
        row = {"file_name": entry.id, "split": "test", "captions": entry.events[0].captions}
        print(json.dumps(row), file=metadata)
