"""The scores that the two papers publish, which reports show beside ours."""

from capera_jax.metrics.overlap import METRICS

# Bashmal et al. 2023, by table and row: BLEU-1 to 4, METEOR, ROUGE-L and CIDEr-D, then the times
# to train and to test on a GeForce 1080 Ti, in hours.
CAPERA: dict[int, dict[str, tuple[float, ...]]] = {
    2: {
        "4 frames, concatenated": (47.76, 34.61, 26.75, 20.50, 19.45, 41.34, 49.17, 15.94, 0.63),
        "8 frames, concatenated": (47.53, 34.44, 26.79, 20.82, 19.50, 41.50, 48.42, 19.02, 0.67),
        "16 frames, concatenated": (46.34, 33.43, 25.90, 19.87, 18.53, 41.29, 44.92, 25.44, 0.74),
        "32 frames, concatenated": (46.94, 34.11, 26.52, 20.43, 18.63, 41.91, 48.09, 38.10, 0.86),
        "4 frames, temporal": (48.31, 35.20, 27.20, 20.99, 20.09, 41.93, 53.09, 18.81, 0.67),
        "8 frames, temporal": (49.13, 35.92, 27.95, 21.74, 19.82, 42.79, 53.43, 21.67, 0.71),
        "16 frames, temporal": (48.03, 34.90, 27.08, 21.07, 19.48, 42.04, 48.36, 27.87, 0.77),
        "32 frames, temporal": (47.92, 34.82, 27.01, 20.91, 19.36, 41.88, 50.29, 41.11, 0.89),
    },
    3: {
        "4 frames": (49.82, 36.66, 28.64, 22.20, 21.41, 43.79, 59.40, 21.44, 0.72),
        "8 frames": (50.43, 37.26, 29.24, 22.90, 21.16, 43.90, 60.42, 25.12, 0.76),
        "16 frames": (50.10, 36.75, 28.48, 22.01, 20.97, 43.47, 58.55, 30.89, 0.82),
        "32 frames": (50.13, 36.92, 28.78, 22.30, 21.17, 43.93, 59.31, 44.35, 0.94),
    },
    4: {
        "2 layers": (49.93, 36.60, 28.43, 21.93, 21.39, 44.06, 59.88, 22.92, 0.70),
        "3 layers": (49.62, 36.67, 28.61, 22.20, 21.20, 43.86, 58.92, 24.02, 0.72),
        "4 layers": (50.43, 37.26, 29.24, 22.90, 21.16, 43.90, 60.42, 25.12, 0.74),
    },
    5: {
        "HowTo100M": (50.43, 37.26, 29.24, 22.90, 21.16, 43.90, 60.42, 25.12, 0.74),
        "Kinetics-600": (50.37, 37.35, 29.41, 23.08, 21.65, 44.16, 61.05, 23.13, 0.72),
    },
    6: {
        "frozen": (50.43, 37.26, 29.24, 22.90, 21.16, 43.90, 60.42),
        "fine-tuned": (48.55, 35.27, 27.38, 21.19, 20.35, 42.68, 54.44),
    },
}
_TIMES = ("train_seconds", "seconds")
CAPERA_TEST = ("capera", 1391)  # The data set, and how many videos it is scored on.
CAPERA_CAVEAT = (
    "The references in the paper's Figure 6 are not among the published captions, so it may have "
    "scored other text; the comparison is approximate."
)

# Kim et al. 2020, Tables 2 and 3: BLEU-1 to 4, METEOR and CIDEr-D.
DNC = {
    "without context": (21.4, 10.3, 5.72, 3.51, 8.56, 23.87),
    "with context": (23.4, 11.9, 6.88, 4.37, 9.57, 28.08),
}
DNC_TEST = ("activitynet", 4917)
DNC_CAVEAT = (
    "The paper does not name its scoring protocol. It reads 4,096-d C3D features, takes its "
    "vocabulary from validation too, and updates after each event rather than each video."
)


def capera(table: int, row: str) -> dict[str, float]:
    """Returns a row of one of CapERA's tables under our keys, with any times in seconds."""
    figures = dict(zip([*METRICS, *_TIMES], CAPERA[table][row], strict=False))
    return {key: 3600 * value if key in _TIMES else value for key, value in figures.items()}


def dnc(row: str) -> dict[str, float]:
    """Returns a row of the DNC paper's results under our keys."""
    return dict(zip([key for key in METRICS if key != "rouge_l"], DNC[row], strict=True))
