"""The likelihood-ratio attack of Carlini et al. (2022)."""

import numpy as np
import scipy.stats

# A record's own variance is drawn towards that of all records, which counts as this many shadows.
_POOLED_SHADOWS = 16


def confidences(losses: np.ndarray) -> np.ndarray:
    """The log-odds of the true answer, which are far nearer to normal than a loss is."""
    losses = np.maximum(losses, 1e-300)
    return np.asarray(-losses - np.log(-np.expm1(-losses)))


def scores(target: np.ndarray, shadows: np.ndarray, was_in: np.ndarray) -> np.ndarray:
    """How much likelier each record's confidence is among the shadows that trained on it, in logs.

    The last two are (shadows, records). Each record must be in some shadows, and out of some.
    """

    def log_likelihood(chosen: np.ndarray) -> np.ndarray:
        mean, freedom = shadows.mean(axis=0, where=chosen), chosen.sum(axis=0) - 1
        squares = np.square(shadows - mean).sum(axis=0, where=chosen)
        pooled = squares.sum() / max(freedom.sum(), 1) or 1.0
        variance = (squares + _POOLED_SHADOWS * pooled) / (freedom + _POOLED_SHADOWS)
        return np.asarray(scipy.stats.norm.logpdf(target, mean, np.sqrt(variance)))

    return np.asarray(log_likelihood(was_in) - log_likelihood(~was_in))
