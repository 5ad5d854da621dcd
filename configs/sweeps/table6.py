from ml_collections import ConfigDict

from capera_jax.metrics import published


def get_config() -> ConfigDict:
    """TimeSformer frozen and fine-tuned."""
    rows = [
        {"name": "frozen", "fields": {"encoder.frozen": True}},
        {
            "name": "fine-tuned",
            "fields": {"encoder.frozen": False},
            "notes": [
                "The paper gives no learning rate for the backbone; ours has one of its own."
            ],
        },
    ]
    return ConfigDict(
        {
            "title": "CapERA, Table 6: TimeSformer frozen and fine-tuned",
            "base": "timesformer",
            "rows": [row | {"paper": published.capera(6, row["name"])} for row in rows],
            "paper_data": published.CAPERA_TEST,
            "paper_weights": "HowTo100M",
            "notes": [published.CAPERA_CAVEAT],
        }
    )
