from ml_collections import ConfigDict

from capera_jax.metrics import published


def get_config() -> ConfigDict:
    """The TimeSformer model by frames."""
    rows = [{"name": f"{n} frames", "fields": {"data.frames": n}} for n in (4, 8, 16, 32)]
    return ConfigDict(
        {
            "title": "CapERA, Table 3: the TimeSformer model by frames",
            "base": "timesformer",
            "rows": [row | {"paper": published.capera(3, row["name"])} for row in rows],
            "paper_data": published.CAPERA_TEST,
            "paper_weights": "HowTo100M",
            "notes": [published.CAPERA_CAVEAT],
        }
    )
