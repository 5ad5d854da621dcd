from ml_collections import ConfigDict

from capera_jax.metrics import published


def get_config() -> ConfigDict:
    """The data that TimeSformer was pretrained on."""
    rows = [
        # A manual download: see docs/backbones.md.
        {
            "name": "HowTo100M",
            "fields": {"encoder.weights": "data/TimeSformer_divST_8x32_224_HowTo100M.pyth"},
        },
        {"name": "Kinetics-600", "fields": {}, "paper_weights": "K600"},
    ]
    return ConfigDict(
        {
            "title": "CapERA, Table 5: the data that TimeSformer was pretrained on",
            "base": "timesformer",
            "rows": [row | {"paper": published.capera(5, row["name"])} for row in rows],
            "paper_data": published.CAPERA_TEST,
            "paper_weights": "HowTo100M",
            "notes": [published.CAPERA_CAVEAT],
        }
    )
