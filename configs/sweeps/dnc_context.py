from ml_collections import ConfigDict

from capera_jax.metrics import published


def get_config() -> ConfigDict:
    """The consecutive DNC against one that forgets between events (Kim et al., Tables 2-3)."""
    rows = [
        {"name": name, "fields": {"memory.context": context}, "paper": published.dnc(name)}
        for name, context in (("without context", False), ("with context", True))
    ]
    # This row trains nothing: it scores the models of the row with the same fields.
    rows.append(
        {"name": "with context, memory wiped", "fields": rows[1]["fields"], "ablate": "memory"}
    )
    return ConfigDict(
        {
            "title": "The DNC without and with context",
            "base": "dnc",
            "rows": rows,
            "paper_data": published.DNC_TEST,
            "notes": [published.DNC_CAVEAT],
        }
    )
