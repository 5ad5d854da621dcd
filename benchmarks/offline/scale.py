"""How large the models and the generated data are: on a GPU, and in a rehearsal on a CPU."""

from dataclasses import dataclass

from benchmarks import workload


@dataclass(frozen=True)
class Scale:
    sizes: workload.Sizes
    side: int  # Of a clip's frames, in pixels.
    classes: int  # Of ERA.
    clips_per_class: dict[str, int]  # By split.
    long_videos: dict[str, int]  # By the name of ActivityNet's file.
    mean_duration: float  # Of a long video, in seconds.
    flights: int  # The files for `caption` and `index`. The n-th has n shots.
    caption_tokens: int  # Random weights never end a caption, so a search stops at this length.

    @property
    def shots(self) -> int:
        return sum(range(1, self.flights + 1))


FULL = Scale(
    sizes=workload.PAPER,
    side=640,
    classes=25,
    clips_per_class={"train": 16, "test": 2},
    long_videos={"train.json": 300, "val_1.json": 16},
    mean_duration=120,
    flights=8,
    caption_tokens=20,
)
TOY = Scale(
    sizes=workload.TOY,
    side=64,
    classes=2,
    clips_per_class={"train": 10, "test": 1},
    long_videos={"train.json": 12, "val_1.json": 2},
    mean_duration=3,
    flights=2,
    caption_tokens=4,
)


def for_this_device() -> Scale:
    return TOY if workload.for_this_device() is TOY.sizes else FULL
