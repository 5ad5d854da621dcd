"""The consecutive DNC: whole videos as rows of features, with a memory from event to event."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import PositiveInt

from capera_jax.data.layouts import Layout
from capera_jax.families.videos import VideoFamily, VideoOptions
from capera_jax.models.array_types import Variables
from capera_jax.models.dnc import Carry, DncEncoder
from capera_jax.report import accesses, paper
from capera_jax.report.results import Result
from capera_jax.settings import Ignored, Limit, Rate, ignored_if


class MemoryOptions(VideoOptions):
    context: bool = True
    cross_gradients: bool = False
    normalise: bool = False
    controller: Annotated[PositiveInt, Limit(32_768)] = 256
    slots: Annotated[PositiveInt, Limit(8192)] = 256
    slot_width: Annotated[PositiveInt, Limit(8192)] = 64
    read_heads: Annotated[PositiveInt, Limit(256)] = 4
    dropout: Rate = 0.3

    def ignored_fields(self) -> Ignored:
        cause, remedy = "no memory passes from event to event", "set memory.context=True"
        return ignored_if(not self.context, "cross_gradients", cause, remedy)


class DncFamily(VideoFamily):
    group, Options = "memory", MemoryOptions

    def ignored_fields(self) -> Ignored:
        ignored = super().ignored_fields()
        ignored.pop("decoder.width", None)  # The DNC's output has this width, whatever the decoder.
        noise = ignored["encoder.noise"]._replace(remedy="use memory.dropout")
        return ignored | {"encoder.noise": noise}

    def encoder(self) -> DncEncoder:
        fields = self.options.model_dump(exclude={"enabled", "videos_per_lane"})
        return DncEncoder(**fields, width=self.settings.decoder.width, dtype=self.parts.dtype)

    def first_carry(self, shards: int) -> Carry:
        return self.encoder().initial_carry(shards)

    def nearest_paper(self) -> paper.Paper:
        return paper.dnc("with context" if self.options.context else "without context")

    def memory_figures(
        self, variables: Variables, layout: Layout, results: Sequence[Result]
    ) -> list[accesses.Story]:
        return accesses.stories(self.encoder(), variables["params"]["encoder"], layout, results)


FAMILY = DncFamily
