from ml_collections import ConfigDict

from capera_jax.metrics import published


def get_config() -> ConfigDict:
    """The MaxViT model by frames and fusion."""
    rows = [
        {
            "name": f"{frames} frames, {kind}",
            "fields": {"data.frames": frames, "temporal.enabled": kind == "temporal"},
        }
        for kind in ("concatenated", "temporal")
        for frames in (4, 8, 16, 32)
    ]
    return ConfigDict(
        {
            "title": "CapERA, Table 2: the MaxViT model by frames and fusion",
            "base": "maxvit",
            "rows": [row | {"paper": published.capera(2, row["name"])} for row in rows],
            "paper_data": published.CAPERA_TEST,
            "paper_weights": "in21k",
            "notes": [published.CAPERA_CAVEAT],
        }
    )
