from ml_collections import ConfigDict

from capera_jax.metrics import published


def get_config() -> ConfigDict:
    """The number of decoder layers."""
    rows = [{"name": f"{n} layers", "fields": {"decoder.layers": n}} for n in (2, 3, 4)]
    return ConfigDict(
        {
            "title": "CapERA, Table 4: the number of decoder layers",
            "base": "timesformer",
            "rows": [row | {"paper": published.capera(4, row["name"])} for row in rows],
            "paper_data": published.CAPERA_TEST,
            "paper_weights": "HowTo100M",
            "notes": [published.CAPERA_CAVEAT],
        }
    )
