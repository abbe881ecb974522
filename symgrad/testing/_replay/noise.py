"""The rounding noise of code in which large terms cancel, from its fourth differences (Moré and Wild, 2011).

The points are unevenly spaced, since even steps may each cross equally many floats, and then show no noise.
"""

import numpy as np

_ORDER = 4
OFFSETS = np.arange(-10.0, 10) + 0.6 * (np.arange(20) ** 2 * (np.sqrt(5) - 1) / 2 % 1)
_WINDOWS = np.lib.stride_tricks.sliding_window_view(np.arange(len(OFFSETS)), _ORDER + 1)
_WEIGHTS = 1 / (OFFSETS[_WINDOWS, None] - OFFSETS[_WINDOWS][:, None] + np.eye(_ORDER + 1)).prod(axis=2)
_WEIGHTS /= np.linalg.norm(_WEIGHTS, axis=1, keepdims=True)


def roughness(values: np.ndarray) -> np.ndarray:
    """For rows at the first `OFFSETS`: the sizes of their differences, scaled to that of the noise in one row."""
    count = len(values) - _ORDER
    return np.abs(np.einsum("ij,ij...->i...", _WEIGHTS[:count], (values - values[0])[_WINDOWS[:count]]))
