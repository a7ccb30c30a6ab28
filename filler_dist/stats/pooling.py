"""Rubin's rules, which combine the analyses of several completions into one."""

import numpy as np
from scipy.stats import t as student

# As in R's mice. Draws that happen to agree then still have finite degrees of freedom.
LEAST_SHARE = 1e-4


def combine(
    estimates: np.ndarray, variances: np.ndarray, complete_df: float, confidence: float
) -> dict[str, np.ndarray]:
    """The pooled figures of each term, from (draws, terms) estimates and their variances."""
    draws = len(estimates)
    # Measured from the first draw, equal estimates have no spread at all, even in floating point.
    departures = estimates - estimates[0]
    estimate = estimates[0] + departures.mean(axis=0)
    within = variances.mean(axis=0)
    added = (1 + 1 / draws) * departures.var(axis=0, ddof=1)
    std_error = np.sqrt(within + added)
    with np.errstate(divide="ignore", invalid="ignore"):  # a variance may be zero
        riv = np.where(added > 0, added / within, 0.0)
        share = np.where(added > 0, added / (within + added), 0.0)
        df = barnard_rubin(draws, share, complete_df)
        statistic = estimate / std_error
    # With no degrees of freedom, the limit of Student's distribution rules out nothing.
    reach = np.where(df > 0, student.isf((1 - confidence) / 2, df) * std_error, np.inf)
    return {
        "estimate": estimate,
        "std_error": std_error,
        "statistic": statistic,
        "df": df,
        "p_value": np.where(df > 0, 2 * student.sf(np.abs(statistic), df), 1.0),
        "lower": estimate - reach,
        "upper": estimate + reach,
        "riv": riv,
        "fmi": share + (1 - share) * 2 / (df + 3),
    }


def barnard_rubin(draws: int, share: np.ndarray, complete_df: float) -> np.ndarray:
    """The degrees of freedom, where the gaps cause `share` of the total variance."""
    share = np.maximum(share, LEAST_SHARE)
    large_sample = (draws - 1) / share**2
    if np.isinf(complete_df):
        return large_sample
    observed = complete_df * (1 - share) * (complete_df + 1) / (complete_df + 3)
    return 1 / (1 / large_sample + 1 / observed)
