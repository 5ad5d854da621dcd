"""The consecutive DNC, which reads whole videos and keeps a memory from event to event."""

from capera_jax.config.settings import Ignored
from capera_jax.families.videos import VideoFamily
from capera_jax.models.dnc.model import Carry, DncEncoder
from capera_jax.models.dnc.pooling import Pooling

# These fields shape the encoder's inputs. All others are the encoder's own.
INPUT_FIELDS = {"enabled", "videos_per_lane", "event_steps", "noise", "blend", "wipe"}


class DncFamily(VideoFamily):
    """The family that `memory.enabled` chooses."""

    group = "memory"

    def ignored_fields(self) -> Ignored:
        """Keeps decoder.width, and points from encoder.noise to the DNC's own fields."""
        ignored = super().ignored_fields()
        ignored.pop("decoder.width", None)  # The DNC's output has this width, whatever the decoder.
        remedy = "use memory.noise" if self.pooling else "use memory.dropout"
        noise = ignored["encoder.noise"]._replace(remedy=remedy)
        return ignored | {"encoder.noise": noise}

    @property
    def pooling(self) -> Pooling | None:
        """How an event's rows become steps, or None if each row is a step, as in the paper."""
        steps = self.options.event_steps
        return Pooling(steps, self.options.normalise) if steps else None

    def encoder(self) -> DncEncoder:
        """Returns the DNC, at the sizes in the config's `memory` group."""
        fields = self.settings.memory.model_dump(exclude=INPUT_FIELDS)
        if self.pooling:
            fields["normalise"] = False  # The rows were normalised before they were pooled.
        return DncEncoder(**fields, width=self.settings.decoder.width, dtype=self.components.dtype)

    def first_carry(self, shards: int) -> Carry:
        """Returns an empty memory for each of this many lanes."""
        return self.encoder().initial_carry(shards)


FAMILY = DncFamily
