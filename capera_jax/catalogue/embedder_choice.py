"""Chooses a catalogue's SigLIP, and keeps it the same from run to run."""

from pathlib import Path

from capera_jax.catalogue.store import Store
from capera_jax.config.reading import with_overrides
from capera_jax.config.settings import DEFAULT_SIGLIP, Settings
from capera_jax.errors import refuse_if
from capera_jax.inference.embedder import Embedder
from capera_jax.models.siglip import weights as siglip
from capera_jax.storage import files
from capera_jax.storage.cache import Cache


def open_embedder(source: str, cache_dir: str | None = None, dtype: str | None = None) -> Embedder:
    """Returns the SigLIP of a hub id or a folder."""
    refuse_if(
        Path(source).is_absolute() and not Path(source).exists(),
        f"There is no SigLIP in {source}. Say where it lies with --embedder.",
    )
    dtype = dtype and with_overrides(Settings(), {"dtype": dtype}).dtype  # This checks it.
    return Embedder(source, Cache(files.location(cache_dir or Settings().cache_dir)), dtype)


def embedder_of(
    store: Store, weights: str | None, cache_dir: str | None = None, dtype: str | None = None
) -> Embedder:
    """Returns the catalogue's own embedder. `weights` chooses one for a new catalogue."""
    stored = store.setting("embedder", {})
    embedder = open_embedder(weights or stored.get("weights", DEFAULT_SIGLIP), cache_dir, dtype)
    refuse_if(
        store.count_moments() and embedder.digest != stored["digest"],
        f"{embedder.weights} is not the SigLIP that made this catalogue, which was "
        f"{stored.get('weights')}. Say where that lies with --embedder, or start a new one.",
    )
    return embedder


def record_embedder(store: Store, embedder: Embedder) -> None:
    """Notes the weights in the catalogue, and fetches the tokenizer for searching offline."""
    siglip.fetch_tokenizer(embedder.weights)
    store.remember("embedder", {"weights": embedder.weights, "digest": embedder.digest})
