"""The base of the families whose encoder goes through whole videos, from event to event."""

from abc import abstractmethod
from typing import Any

from capera_jax.config.settings import Ignored, ignored_if
from capera_jax.errors import refuse_if
from capera_jax.families.family import Family
from capera_jax.media.sampling import WINDOWS_AT_ONCE
from capera_jax.models.dnc.pooling import LENGTH_COLUMNS, Pooling
from capera_jax.models.lanes import Lanes, empty_lanes


class VideoFamily(Family):
    """A family whose encoder reads `Lanes`. A subclass defines `encoder` and `first_carry`."""

    def check(self) -> None:
        """Refuses a trained backbone and the centring of features, which are for clips."""
        encoder, flag = self.settings.encoder, f"{self.group}.enabled"
        refuse_if(not encoder.frozen, f"{flag} reads features, so it needs encoder.frozen=True.")
        refuse_if(encoder.centre, f"encoder.centre is for clips, so it cannot go with {flag}.")

    def ignored_fields(self) -> Ignored:
        """Adds the fields that only models of clips read."""
        ignored = super().ignored_fields()
        ignored |= ignored_if(
            True,
            "encoder.noise temporal.*",
            f"it is for models of clips, and {self.group}.enabled reads whole videos",
        )
        return ignored | ignored_if(
            self.components.provenance.feature_width,
            "data.frames",
            f"{self.group}.enabled reads every row of the supplied features",
        )

    @abstractmethod
    def first_carry(self, shards: int) -> Any:
        """Returns the carry with which the encoder begins a video, for this many lanes."""

    def blank_inputs(self) -> Lanes:
        """Returns one lane of zeros."""
        return empty_lanes(1, WINDOWS_AT_ONCE, 1, self.feature_width)

    @property
    def pooling(self) -> Pooling | None:
        """How an event's rows become steps, or None if each row is a step."""
        return None

    @property
    def feature_width(self) -> int:
        """The width of each row of features in the encoder's lanes. Pooling adds columns."""
        return self.components.row_width + (LENGTH_COLUMNS if self.pooling else 0)
