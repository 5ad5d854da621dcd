"""Turns any footage that we read into clips and stills that any player shows, with no metadata.

Each function opens the footage for itself, so several threads may call them at once. Footage that
cannot be read gives a `MediaError`, and a file that cannot be written gives an `OSError`.
"""

from capera_jax.media.transcoding.browsers import plays_as_it_is
from capera_jax.media.transcoding.clips import preview, write_clip
from capera_jax.media.transcoding.stills import still

__all__ = ["plays_as_it_is", "preview", "still", "write_clip"]
