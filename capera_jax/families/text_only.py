"""A clip captioner that learns from captions alone, through SigLIP's text tower."""

from capera_jax.config.settings import Ignored, Reason
from capera_jax.errors import refuse_if
from capera_jax.families.clips import ClipFamily
from capera_jax.models.text_only.model import TextOnlyEncoder
from capera_jax.weights.tensors import RANDOM

CAPTIONS = "constants/encoder/captions"


class TextOnlyFamily(ClipFamily):
    """The family that `text_only.enabled` chooses."""

    group = "text_only"
    opens_training_media = False

    def check(self) -> None:
        """Refuses any backbone but a frozen SigLIP, and whatever needs training videos."""
        encoder = self.settings.encoder
        refuse_if(
            encoder.name != "siglip" or encoder.weights == RANDOM or self.fine_tuned,
            "text_only needs a frozen, pretrained encoder.name=siglip.",
        )
        refuse_if(self.settings.self_critical.steps, "text_only has no self_critical stage.")
        refuse_if(
            self.settings.localiser.enabled, "text_only sees no video to train a localiser on."
        )
        refuse_if(
            self.components.provenance.feature_width,
            f"{self.settings.data.source} holds features, and text_only is scored on video.",
        )

    def ignored_fields(self) -> Ignored:
        """Adds the fields that concern training clips, of which this family has none."""
        return super().ignored_fields() | {
            "encoder.centre": Reason("text_only always centres its inputs"),
            "encoder.noise": Reason("text_only trains on no clip", "use text_only.noise"),
            "train.captions": Reason("text_only takes each caption as an example of its own"),
        }

    def encoder(self) -> TextOnlyEncoder:
        """Returns the encoder that maps a clip to a mixture of the training captions."""
        captions = self.components.provenance.captions
        return TextOnlyEncoder(captions, self.settings.text_only.temperature)


FAMILY = TextOnlyFamily
