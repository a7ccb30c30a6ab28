"""The scikit-learn estimator."""

import secrets
from collections.abc import Callable
from dataclasses import KW_ONLY, asdict, dataclass, fields, replace
from functools import partial
from typing import Any, Self

import dask
import numpy as np
import pandas as pd
import xarray as xr
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from filler_dist.api.options import SHARED, described
from filler_dist.display.progress import Reporter, log_stage
from filler_dist.errors import FillerError, InputError, listing
from filler_dist.io import model_file
from filler_dist.io.containers import dispatch
from filler_dist.jobs.in_memory import fill_object, open_object
from filler_dist.methods.base import Loading, OwnDecoder
from filler_dist.methods.nn.devices import resolve_device
from filler_dist.model.model import Model
from filler_dist.outputs.extras import Std
from filler_dist.pipeline.fit import fit_model
from filler_dist.results import views
from filler_dist.results.summary import describe_model
from filler_dist.settings import FIT_OPTIONS, Duration, MissingValues, Names, Settings
from filler_dist.source import UNNAMED
from filler_dist.storage.guards import check_replaceable
from filler_dist.storage.objects import exists
from filler_dist.storage.paths import PathLike, absolute

SETTINGS = {field.name for field in fields(Settings)} - {"seed"}  # that is `random_state` here


@described(SHARED)
@dataclass(repr=False, eq=False)
class Imputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Fill the gaps of NumPy, pandas, Polars, Arrow, xarray or Dask data, in the same type.

    Data in memory needs no cluster. Lazy data is fitted on Dask's active scheduler, and its
    result stays lazy. Rows run along the first dimension, and all the others are features.
    With `uncertainty`, a DataFrame or Dataset gains `<name>_std`. An array has no room for it;
    ``transform(X, return_std=True)`` serves every type.

    Attributes
    ----------
    statistics_ : ndarray of shape (n_features,)
        Each column's mean over its observed cells, in float64; an angle's is circular. NaN for a
        column that has none, is not used, or is no number. A grid that is filled in tiles has one
        for each variable.
    report_ : dict
        What counted as a gap, which columns inform the fill, and the errors on validation cells.

    References
    ----------
    Mondal, Maitra and De, "FILLER: Feature Imputation via Latent Location Exploration and
    Retrieval", arXiv 2607.23295.

    Examples
    --------
    >>> import numpy as np
    >>> Imputer(method="mean").fit_transform(np.array([[1, 10], [np.nan, 30], [3, np.nan]]))
    array([[ 1., 10.],
           [ 2., 30.],
           [ 3., 20.]])
    """

    method: str = "guided"
    _: KW_ONLY
    random_state: int | np.random.RandomState | None = 0
    steps: int | None = None
    device: str = "auto"
    sample_dims: Names = None
    tile: int | str | None = None
    search: str = "atlas"
    decoder: Any = None
    embedding: Any = None
    variables: Names = None
    missing: MissingValues = None
    not_missing: MissingValues = None
    keep_missing: str | None = None
    categorical: Names = None
    circular: Names = None
    time: Names = None
    group: Names = None
    max_gap: Duration = None
    causal: bool = False
    ignore: Names = None
    label: str | int | None = None
    max_missing: float | None = None
    empty_rows: str | None = None
    standardize: bool = False
    uncertainty: bool = False
    fit_rows: str | slice | None = None
    sample_size: int | str | None = None
    progress: bool = True

    _html_repr = views.imputer  # what scikit-learn shows in a notebook

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the observed cells of `X`. `y` is never used."""
        try:
            settings = Settings.of(self._options() | {"seed": self._seed()})
            own = self._own_decoder(settings)
            if settings.device == "cuda" and not dask.is_dask_collection(X):
                resolve_device("cuda")
            work = open_object(dispatch.validated(X), settings, Reporter(self.progress))
            log_stage("Fit")
            self._adopt(fit_model(work, own=own))
        except FillerError as error:
            error.seed_argument = "random_state"
            raise
        self.report_ = describe_model(work.arrangement, self.model_)
        return self

    def transform(self, X: Any, *, return_std: bool = False) -> Any:
        """A copy of `X` with its gaps filled. Observed cells are unchanged.

        With `return_std`, a pair: that copy, and the fills' standard deviations in the same type.
        They are zero where a cell was observed, and NaN where a gap stays. A DataFrame or Dataset
        of them has the numeric columns or variables that are filled, under their own names.
        """
        model = self.fitted_model()
        data = dispatch.to_pandas(X) if dispatch.is_arrow(X) else X
        restore = (lambda result: result) if data is X else partial(dispatch.like, X, before=data)
        if self._relabels_output():  # the columns must be those of `get_feature_names_out`
            has_room = bool(model.table_columns)
        else:
            has_room = not return_std and (dispatch.is_frame(data) or isinstance(data, xr.Dataset))
        adds_std = model.settings.uncertainty and has_room
        log_stage("Fill")
        filled, std = self._fill(data, model, return_std or adds_std)
        filled = restore(_with_std(filled, std) if adds_std else filled)
        return (filled, restore(std)) if return_std else filled

    def fit_transform(self, X: Any, y: Any = None, *, return_std: bool = False) -> Any:
        """`fit`, then `transform`."""
        if return_std:  # refused before the fit, if at all
            Settings.of({"method": self.method, "uncertainty": True})
        return self.fit(X).transform(X, return_std=return_std)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The input's names, and any `<name>_std` that a DataFrame gains."""
        names, model = super().get_feature_names_out(input_features), self.fitted_model()
        if not (model.settings.uncertainty and model.table_columns):
            return names
        numeric = {
            columns.name
            for columns in model.fits[0].columns
            if columns.categories is None and columns.name not in model.settings.categorical
        }
        pairs = zip(names, model.table_columns, strict=True)
        return np.append(names, [Std.name_for(name) for name, own in pairs if own in numeric])

    def save(self, path: PathLike, storage_options: dict[str, Any] | None = None) -> None:
        """Write the model as one safetensors file. Only another model is replaced."""
        model, target = self.fitted_model(), absolute(path, storage_options)
        if exists(target):
            check_replaceable(target, model_file.is_model(target), overwrite=True)
        model_file.save(model, target)

    @classmethod
    def load(
        cls, path: PathLike, decoder: Any = None, storage_options: dict[str, Any] | None = None
    ) -> Self:
        """Read a model that `save` or `filler fit` wrote, or the one in a Zarr output.

        A model fitted with your own decoder needs `decoder`: a module of that architecture.
        """
        model = model_file.load(absolute(path, storage_options), decoder)
        for fit in model.fits if model.needs_decoder else ():
            fit.load(Loading("cpu", "paper", decoder))  # refuses a module of another architecture
        saved = {name: x for name, x in asdict(model.settings).items() if x != ()}
        saved |= {"random_state": saved.pop("seed"), "device": "auto"}
        imputer = cls(**saved, decoder=decoder)
        imputer._adopt(model)
        return imputer

    def fitted_model(self) -> Model:
        """The model, with the present values of the parameters that do not shape a fit."""
        check_is_fitted(self)
        current = Settings.of(self._options())
        fitted = {name: getattr(self.model_.settings, name) for name in FIT_OPTIONS}
        settings = replace(current, **fitted)
        unchanged = settings == self.model_.settings
        return self.model_ if unchanged else replace(self.model_, settings=settings)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _fill(self, X: Any, model: Model, with_std: bool) -> tuple[Any, Any]:
        data, first = dispatch.validated(X), model.fits[0].columns[0]
        is_plain = first.name == UNNAMED and first.labels == (None,)

        def each(change: Callable[[Any], Any], results: tuple[Any, Any]) -> tuple[Any, Any]:
            return change(results[0]), change(results[1]) if with_std else None

        # As in scikit-learn, columns without names are taken by their position.
        if is_plain and isinstance(X, pd.DataFrame):
            results = self._fill(X.astype(float).to_numpy(), model, with_std)
            return each(partial(pd.DataFrame, index=X.index, columns=X.columns), results)
        names = list(model.table_columns)
        if isinstance(data, np.ndarray) and (is_plain or names):
            if data.shape[1] != self.n_features_in_:
                raise InputError(
                    f"X has {data.shape[1]} features, but Imputer is expecting "
                    f"{self.n_features_in_} features as input."
                )
            if names:
                results = fill_object(pd.DataFrame(data, columns=names), model, with_std)
                if self._relabels_output():
                    return results
                return each(lambda frame: frame.reindex(columns=names).to_numpy(), results)

        results = fill_object(data, model, with_std)
        if dispatch.is_series(X):
            if with_std and not len(results[1].columns):
                raise InputError("A category has no standard deviation. Leave out return_std.")
            return each(lambda frame: frame[frame.columns[0]].rename(X.name), results)
        if isinstance(X, pd.DataFrame) and self._relabels_output():
            results = each(lambda frame: frame.rename(columns=str), results)
            return each(lambda frame: frame[[name for name in names if name in frame]], results)
        return each(np.ma.masked_invalid, results) if isinstance(X, np.ma.MaskedArray) else results

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SETTINGS}

    def _seed(self) -> int:
        state = self.random_state
        if state is None:
            return secrets.randbits(31)
        return int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else state

    def _own_decoder(self, settings: Settings) -> OwnDecoder | None:
        if self.decoder is None and self.embedding is None:
            return None
        is_pair = self.decoder is not None and self.embedding is not None
        if not (is_pair and settings.abilities.has_latent_plane):
            raise InputError('decoder= and embedding= go together, and with method="filler".')
        return OwnDecoder(self.decoder, self.embedding)

    def _relabels_output(self) -> bool:
        """Under `set_output`, scikit-learn names the result's columns in the order of the fit."""
        own = getattr(self, "_sklearn_output_config", {}).get("transform")
        return (own or get_config()["transform_output"]) != "default"

    def _adopt(self, model: Model) -> None:
        self.model_ = model
        means = {}
        for fit in model.fits:
            known = np.where(fit.statistics.count > 0, fit.means[0], np.nan)
            ends = np.cumsum([columns.size for columns in fit.columns])
            for columns, values in zip(fit.columns, np.split(known, ends[:-1]), strict=True):
                means[columns.name] = values if columns.categories is None else values * np.nan
        names = model.table_columns or means
        self.statistics_ = np.concatenate([means.get(name, [np.nan]) for name in names])
        self.n_features_in_ = len(self.statistics_)
        self.__dict__.pop("feature_names_in_", None)
        if not all(name.isdigit() for name in model.table_columns):
            self.feature_names_in_ = np.array(model.table_columns, dtype=object)


def _with_std(filled: Any, std: Any) -> Any:
    """A frame or Dataset with `<name>_std` after its own columns or variables."""
    is_frame = dispatch.is_frame(filled)
    added = {Std.name_for(str(name)): std[name] for name in (std.columns if is_frame else std)}
    if taken := added.keys() & map(str, filled.columns if is_frame else filled.variables):
        raise InputError(
            f"The input already has {listing(sorted(taken))}, which uncertainty=True would add. "
            "Rename it, or call transform(X, return_std=True)."
        )
    return filled.assign(**added)
