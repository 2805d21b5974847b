"""Prints ppi_reference.json: seeded inputs with the results of ppi-python 0.2.3.

Usage: pip install ppi-python, then python ppi_reference.py > ppi_reference.json
"""

import json

import numpy as np
from ppi_py import ppi_mean_ci, ppi_mean_pointestimate

# The case count, the labelled count, the possible values in quarters, and the judge's accuracy.
SCENARIOS = [
    (300, 100, [0, 4], 0.8),
    (120, 30, [0, 1, 2, 3, 4], 0.7),
    (60, 50, [0, 4], 0.9),
    (200, 20, [0, 4], 1.0),
    (80, 25, [0, 2, 4], 0.0),
]


def build_reference(case_count: int, labelled_count: int, values: list[int], accuracy: float) -> dict[str, object]:
    rng = np.random.default_rng(case_count)
    truths = rng.choice(values, (case_count, 2))
    # A wrong score is the opposite of the truth, so an accuracy of 0 makes ppi-python clip lambda.
    scores = np.where(rng.random((case_count, 2)) < accuracy, truths, 4 - truths)

    def split_inputs(weights: list[float]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        labels, predictions = truths @ weights, scores @ weights
        return labels[:labelled_count], predictions[:labelled_count], predictions[labelled_count:]

    differences = split_inputs([-0.25, 0.25])
    return {
        "cases": " ".join(
            f"{score[0]}{truth[0]}{score[1]}{truth[1]}" for score, truth in zip(scores, truths, strict=True)
        ),
        "labelled_count": labelled_count,
        "difference": ppi_mean_pointestimate(*differences).item(),
        "high": ppi_mean_ci(*differences, alpha=0.05)[1].item(),
        "twin_mean": ppi_mean_pointestimate(*split_inputs([0, 0.25])).item(),
    }


print(json.dumps([build_reference(*scenario) for scenario in SCENARIOS], indent=1))
