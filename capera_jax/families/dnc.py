"""The consecutive DNC, which reads whole videos and keeps a memory from event to event."""

from capera_jax.config.settings import Ignored
from capera_jax.families.videos import VideoFamily
from capera_jax.models.dnc.model import Carry, DncEncoder


class DncFamily(VideoFamily):
    """The family that `memory.enabled` chooses."""

    group = "memory"

    def ignored_fields(self) -> Ignored:
        """Keeps decoder.width, and points from encoder.noise to the DNC's own dropout."""
        ignored = super().ignored_fields()
        ignored.pop("decoder.width", None)  # The DNC's output has this width, whatever the decoder.
        noise = ignored["encoder.noise"]._replace(remedy="use memory.dropout")
        return ignored | {"encoder.noise": noise}

    def encoder(self) -> DncEncoder:
        """Returns the DNC, at the sizes in the config's `memory` group."""
        fields = self.settings.memory.model_dump(exclude={"enabled", "videos_per_lane"})
        return DncEncoder(**fields, width=self.settings.decoder.width, dtype=self.components.dtype)

    def first_carry(self, shards: int) -> Carry:
        """Returns an empty memory for each of this many lanes."""
        return self.encoder().initial_carry(shards)


FAMILY = DncFamily
