"""`pool`, and the forms in which analyses reach it."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
import xarray as xr

from filler_dist.errors import InputError
from filler_dist.stats.pooling import combine

SHOWN_TERMS = 5  # in a message


def pool(
    estimates: Any, variances: Any = None, *, df: float | None = None, confidence: float = 0.95
) -> pd.DataFrame:
    """Combine the analyses of several draws by Rubin's rules.

    Parameters
    ----------
    estimates : sequence, array or DataFrame
        An entry, or a row, for each draw. Alone, these are fitted statsmodels results, or any
        objects with `params` and `bse`. With `variances`, each is a number, an array, a dict, a
        Series or a DataFrame. Terms that have names are matched by name.
    variances : sequence, array or DataFrame, optional
        The squared standard errors, in the shape of `estimates`, or a covariance matrix for each
        draw.
    df : float, optional
        The degrees of freedom that the analysis would have without gaps: the rows less the
        parameters. The default is the least that the results report, or else infinity.
    confidence : float, default 0.95
        The level of the intervals.

    Returns
    -------
    pandas.DataFrame
        A row for each term: its `estimate` and `std_error`; the t `statistic` against zero, with
        Barnard and Rubin's `df` and a two-sided `p_value`; the interval from `lower` to `upper`;
        `riv`, the relative increase in variance that the gaps cause; and `fmi`, the fraction of
        missing information.

    References
    ----------
    Van Buuren, "Flexible Imputation of Missing Data", section 2.3. The figures are those of
    `pool` in R's mice.

    Examples
    --------
    >>> pooled = pool([1.0, 1.2, 0.8], [0.04, 0.05, 0.03], df=98)
    >>> pooled.loc[0, ["estimate", "std_error", "df", "fmi"]].round(2).to_dict()
    {'estimate': 1.0, 'std_error': 0.31, 'df': 5.33, 'fmi': 0.67}
    """
    if not (isinstance(confidence, Real) and 0 < confidence < 1):
        raise InputError(f"confidence must lie between 0 and 1, such as 0.95, not {confidence!r}.")
    analyses = _by_draw(estimates)
    if len(analyses) < 2:
        raise InputError(
            f"Pooling needs the analyses of at least 2 draws, and got {len(analyses)}. "
            "Analyse each draw on its own, and pass them all in a list."
        )
    if variances is None:
        pairs = [_of_result(result) for result in analyses]
        df = min(map(_complete_df, analyses)) if df is None else df
    else:
        spreads = _by_draw(variances)
        if len(spreads) != len(analyses):
            raise InputError(
                f"There are estimates of {len(analyses)} draws, and variances of {len(spreads)}. "
                "Pass both with an entry, or a row, for each draw."
            )
        pairs = list(zip(analyses, spreads, strict=True))
        df = np.inf if df is None else df
    if not (isinstance(df, Real) and df > 0):
        raise InputError(f"df must be a positive number, the rows less the parameters, not {df!r}.")

    terms, values, squares = _aligned([_by_term(*pair, draw) for draw, pair in enumerate(pairs)])
    advice = "Check that the analysis converged, and that the draw has no gaps left."
    _require(np.isfinite(values), values, terms, "estimate", advice)
    _require(np.isfinite(squares), squares, terms, "variance", advice)
    _require(squares >= 0, squares, terms, "variance", "Pass the squared standard errors.")
    if terms.names == [None]:
        terms = terms.rename("term")
    return pd.DataFrame(combine(values, squares, float(df), float(confidence)), index=terms)


def _by_draw(given: Any) -> list[Any]:
    if isinstance(given, xr.DataArray) and "draw" in given.dims:
        given = given.transpose("draw", ...)
    if nw.dependencies.is_into_dataframe(given):  # most frames would iterate over their columns
        frame = given if isinstance(given, pd.DataFrame) else nw.from_native(given).to_pandas()
        return [row for _, row in frame.iterrows()]
    if isinstance(given, Mapping):
        raise InputError(
            "The keys of a dict could be draws or terms. Pass a list with an entry for each draw, "
            "or a DataFrame with a row for each."
        )
    return list(given) if np.iterable(given) else [given]


def _of_result(result: Any) -> tuple[Any, Any]:
    try:
        estimate, variance = result.params, np.square(result.bse)
    except (AttributeError, NotImplementedError) as error:
        raise InputError(
            f"{type(result).__name__} is not a fitted result with `params` and `bse`. Pass what "
            "the model's fit() returns for each draw, or call pool(estimates, variances)."
        ) from error
    # Some results, such as those of a Cox regression, leave the names with their model.
    names = getattr(getattr(result, "model", None), "exog_names", None)
    if isinstance(estimate, np.ndarray) and names is not None and estimate.shape == (len(names),):
        estimate = pd.Series(estimate, names)
    return estimate, variance


def _complete_df(result: Any) -> float:
    """Clustered standard errors have fewer degrees of freedom than the residuals."""
    reported = (getattr(result, name, None) for name in ("df_resid_inference", "df_resid"))
    return next((float(df) for df in reported if df is not None), np.inf)


def _by_term(estimate: Any, variance: Any, draw: int) -> tuple[pd.Series, pd.Series]:
    """One draw's estimates and variances. If only one of them has names, those serve both."""
    (values, terms), (squares, named) = _flat(estimate), _flat(variance)
    if not values.size:
        raise InputError(f"Draw {draw} has no estimates. Pass at least one for each draw.")
    if values.ndim < 2 and squares.shape == (values.size, values.size):
        squares, named = _diagonal(squares, named)
    by_name = terms is not None and named is not None and squares.size == values.size
    if not by_name and squares.squeeze().shape != values.squeeze().shape:
        raise InputError(
            f"Draw {draw} has estimates of shape {values.shape}, and variances of shape "
            f"{np.shape(variance)}. Pass a variance for each estimate, or their covariance matrix."
        )
    shared = named if terms is None else terms
    return (
        pd.Series(values.ravel(), shared),
        pd.Series(squares.ravel(), shared if named is None else named),
    )


def _diagonal(covariance: np.ndarray, pairs: pd.Index | None) -> tuple[np.ndarray, pd.Index | None]:
    """A matrix with names may order its rows and its columns differently."""
    if pairs is None:
        return covariance.diagonal(), None
    rows, columns = (pairs.get_level_values(x).to_numpy() for x in (0, 1))
    return covariance.ravel()[rows == columns], pd.Index(rows[rows == columns].tolist())


def _flat(entry: Any) -> tuple[np.ndarray, pd.Index | None]:
    """The numbers, and if they have names, those in the order of `ravel`."""
    names: pd.Index | None = None
    if isinstance(entry, Mapping):
        entry = pd.Series(entry)
    if isinstance(entry, pd.Series):
        names = entry.index
    elif isinstance(entry, pd.DataFrame):
        names = pd.MultiIndex.from_product(
            [entry.index.to_flat_index(), entry.columns.to_flat_index()]
        )
    elif isinstance(entry, xr.DataArray) and entry.ndim:
        names = entry.to_series().index
    try:
        return np.asarray(entry, dtype=np.float64), names
    except (TypeError, ValueError) as error:
        raise InputError(
            f"Estimates and variances must be numbers, and this {type(entry).__name__} holds "
            "something else. Pass fitted results alone, as pool(results)."
        ) from error


def _aligned(pairs: list[tuple[pd.Series, pd.Series]]) -> tuple[pd.Index, np.ndarray, np.ndarray]:
    """The first draw's terms, and the (draws, terms) estimates and variances in that order."""
    terms = pairs[0][0].index

    def ordered(figures: pd.Series, what: str) -> np.ndarray:
        if figures.index.equals(terms):
            return figures.to_numpy()
        if odd := set(terms) ^ set(figures.index):
            raise InputError(
                f"The {what} and the estimates of draw 0 differ in the terms {_listed(odd)}. Fit "
                "the same model to every draw, with the same levels of each category."
            )
        if twice := {*terms[terms.duplicated()], *figures.index[figures.index.duplicated()]}:
            raise InputError(f"Several terms are named {_listed(twice)}. Give each its own name.")
        return figures.reindex(terms).to_numpy()

    values = [ordered(x, f"estimates of draw {draw}") for draw, (x, _) in enumerate(pairs)]
    squares = [ordered(x, f"variances of draw {draw}") for draw, (_, x) in enumerate(pairs)]
    return terms, np.array(values), np.array(squares)


def _listed(terms: Iterable[Any]) -> str:
    names = sorted(map(repr, terms))
    more = f" and {len(names) - SHOWN_TERMS} more" if len(names) > SHOWN_TERMS else ""
    return ", ".join(names[:SHOWN_TERMS]) + more


def _require(
    holds: np.ndarray, figures: np.ndarray, terms: pd.Index, what: str, advice: str
) -> None:
    if not holds.all():
        draw, place = np.argwhere(~holds)[0]
        term = terms.tolist()[place]
        raise InputError(
            f"In draw {draw}, the {what} of term {term!r} is {figures[draw, place]:g}. {advice}"
        )
