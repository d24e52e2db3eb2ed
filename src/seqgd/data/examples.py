"""Example tasks that need no download."""

from collections.abc import Mapping

import numpy as np

from seqgd.data.tasks import Tasks

_PAIRS = {"0 vs 1": (0, 1), "3 vs 8": (3, 8), "7 vs 6": (7, 6)}


def digits() -> Tasks:
    """Three tasks from scikit-learn's 8 × 8 digits: 0 against 1, 3 against 8, 7 against 6.

    Pixels are divided by 16, and the first digit of each pair is +1. With an intercept the
    1,077 rows are jointly separable.

    Returns
    -------
    Tasks
        Three tasks of 64 features, with the labels −1 and +1.

    References
    ----------
    E. Alpaydin and C. Kaynak, "Optical Recognition of Handwritten Digits", UCI Machine Learning
    Repository, 1998, as `sklearn.datasets.load_digits` gives it.

    Examples
    --------
    >>> digits().names
    ('0 vs 1', '3 vs 8', '7 vs 6')
    """
    from sklearn.datasets import load_digits

    pixels, digit = load_digits(return_X_y=True)
    tasks = {}
    for name, (positive, negative) in _PAIRS.items():
        rows = np.isin(digit, (positive, negative))
        labels = np.where(digit[rows] == positive, 1, -1)
        tasks[name] = (pixels[rows] / 16, labels)
    return Tasks(tasks)


def is_digits(fingerprints: Mapping[str, str]) -> bool:
    """Return whether these fingerprints, by task name, are those of `digits`."""
    if list(fingerprints) != list(_PAIRS):
        return False
    return list(fingerprints.values()) == [rows.fingerprint() for rows in digits()._rows]
