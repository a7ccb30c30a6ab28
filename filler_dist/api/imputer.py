"""The scikit-learn estimator."""

import secrets
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, asdict, dataclass, fields, replace
from typing import Any, Self

import dask
import numpy as np
import pandas as pd
import xarray as xr
from sklearn import get_config
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from filler_dist.api import indicator
from filler_dist.api.options import LEARNS_DRAWS, described
from filler_dist.display.progress import Reporter, log_stage
from filler_dist.errors import FillerError, GapWarning, InputError
from filler_dist.io import model_file
from filler_dist.io.containers import dispatch
from filler_dist.io.containers.assembly import INDICATOR, Extras
from filler_dist.io.containers.labelled import NO_STD
from filler_dist.jobs.in_memory import Transformed, Transformer, open_object
from filler_dist.methods.base import Loading, OwnDecoder
from filler_dist.methods.nn.devices import resolve_device
from filler_dist.model.model import Model
from filler_dist.outputs.extras import Std
from filler_dist.pipeline.fit import fit_model
from filler_dist.results import views
from filler_dist.results.summary import describe_model
from filler_dist.settings import (
    FIT_OPTIONS,
    Conditions,
    Duration,
    MissingValues,
    Names,
    Settings,
    parse_count,
)
from filler_dist.source import UNNAMED
from filler_dist.storage.guards import check_replaceable
from filler_dist.storage.objects import exists
from filler_dist.storage.paths import PathLike, absolute
from filler_dist.storage.repositories import place_of

# The seed is `random_state` here, and the number of draws is an argument of `sample`.
# The caller picks a part of the data with its own library.
SETTINGS = {field.name for field in fields(Settings)} - {"seed", "draws", "sel"}


@described(LEARNS_DRAWS)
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
    indicator_ : sklearn.impute.MissingIndicator or None
        With `add_indicator`, its `features_` are the places of the columns that get one.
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
    keep_missing: Conditions = None
    missing_where: Conditions = None
    confirm_mask: bool = False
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
    add_indicator: bool = False
    fit_rows: str | slice | None = None
    sample_size: int | str | None = None
    donors: bool | None = None
    draws: bool = True
    progress: bool = True

    _html_repr = views.imputer  # what scikit-learn shows in a notebook

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from the observed cells of `X`. `y` is never used."""
        try:
            settings = Settings.of(self._options() | {"seed": self._seed()}).for_fit(self.draws)
            own = self._own_decoder(settings)
            if settings.device == "cuda" and not dask.is_dask_collection(X):
                resolve_device("cuda")
            data = dispatch.validated(X)
            if self.add_indicator:
                indicator.check_has_room(X, data)
            work = open_object(data, settings, Reporter(self.progress))
            marked = indicator.columns_with_gaps(work, data) if self.add_indicator else None
            log_stage("Fit")
            self._adopt(replace(fit_model(work, own=own), indicators=marked))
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

        A `GapWarning` names the columns in which gaps stay, unless an option asks for those gaps.
        Of lazy data, it names only the columns that the fit never observed.
        """
        settings, data, library = self._settings(), dispatch.validated(X), self._output_library()
        if library:  # the columns must be those of `get_feature_names_out`
            has_room = bool(self.model_.table_columns)
        else:
            is_named = dispatch.is_frame(data) or isinstance(data, xr.Dataset)
            has_room = is_named and not (return_std or dispatch.is_series(X))
        extras = Extras(return_std, settings.uncertainty and has_room, self._indicators())
        result = self._complete(X, data, settings, extras, library)
        self._warn_of_gaps(result, stacklevel=4)  # scikit-learn wraps `transform`
        return (result.filled, result.std) if return_std else result.filled

    def sample(self, X: Any, draws: int = 5) -> list[Any]:
        """Plausible completions of `X`, for multiple imputation. Each has the type of `X`.

        Analyse each of them, and combine the results with `filler_dist.pool`. A draw follows from
        the model, its number, the data and each row's position in `X`. So a second call gives the
        same ones, and more `draws` add to them.

        `add_indicator` adds its columns to each. `uncertainty` and `set_output` have no effect.
        """
        count, data = parse_count(draws, "draws", least=1), dispatch.validated(X)
        settings = replace(self._settings(), uncertainty=False, draws=count)
        wanted = (Extras(indicators=self._indicators(), draw=draw) for draw in range(count))
        results = [self._complete(X, data, settings, extras) for extras in wanted]
        self._warn_of_gaps(results[0], stacklevel=3)
        return [result.filled for result in results]

    def fit_transform(self, X: Any, y: Any = None, *, return_std: bool = False) -> Any:
        """`fit`, then `transform`."""
        if return_std:  # refused before the fit, if at all
            Settings.of({"method": self.method, "uncertainty": True})
        return self.fit(X).transform(X, return_std=return_std)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The input's names, then any `<name>_std` that a DataFrame gains, and any indicators."""
        names, model = super().get_feature_names_out(input_features), self.fitted_model()
        added = []
        if model.settings.uncertainty and model.table_columns:
            categories = {*model.settings.categorical}
            fitted = (c for c in model.fits[0].columns if c.categories is None and not c.is_code)
            numeric = {c.name for c in fitted} - categories
            pairs = zip(names, model.table_columns, strict=True)
            added += [Std.name_for(name) for name, own in pairs if own in numeric]
        if self._indicators():
            added += [INDICATOR + name for name in names[self.indicator_.features_]]
        return np.array([*names, *added], dtype=object)

    def save(self, path: PathLike, storage_options: dict[str, Any] | None = None) -> None:
        """Write the model as one safetensors file. Only another model is replaced."""
        model, target = self.fitted_model(), absolute(path, storage_options)
        if exists(target):
            check_replaceable(target, model_file.is_model(target), overwrite=True)
        model_file.save(model, target)

    @classmethod
    def load(
        cls, path: Any, decoder: Any = None, storage_options: dict[str, Any] | None = None
    ) -> Self:
        """Read a model that `save` or `filler fit` wrote, or that of a Zarr or Icechunk output.

        A model fitted with your own decoder needs `decoder`: a module of that architecture.
        """
        model = model_file.load(place_of(path, lambda x: absolute(x, storage_options)), decoder)
        for fit in model.fits if model.needs_decoder else ():
            fit.load(Loading("cpu", "paper", decoder))  # refuses a module of another architecture
        saved = {name: x for name, x in asdict(model.settings).items() if x != () and name != "sel"}
        saved |= {"random_state": saved.pop("seed"), "device": "auto"}
        saved["draws"] = saved["draws"] is not False
        imputer = cls(**saved, decoder=decoder, add_indicator=model.indicators is not None)
        imputer._adopt(model)
        return imputer

    def fitted_model(self) -> Model:
        """The model, with the present values of the parameters that do not shape a fit."""
        settings = self._settings()
        unchanged = settings == self.model_.settings
        return self.model_ if unchanged else replace(self.model_, settings=settings)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _settings(self) -> Settings:
        if not hasattr(self, "model_"):
            check_is_fitted(self)
        fitted = {name: getattr(self.model_.settings, name) for name in FIT_OPTIONS}
        return replace(Settings.of(self._options()), **fitted).for_fit(self.draws)

    def _indicators(self) -> tuple[str, ...] | None:
        if self.add_indicator and self.model_.indicators is None:
            raise InputError("add_indicator=True was not set for the fit. Fit again with it.")
        return self.model_.indicators if self.add_indicator else None

    def _complete(
        self, X: Any, data: Any, settings: Settings, extras: Extras, library: str | None = None
    ) -> Transformed:
        """In the type of `X`, or for a `library`. `data` is `X` as `validated` gives it."""
        if self.add_indicator:
            indicator.check_has_room(X, data)
        log_stage("Fill")
        result = self._fill(data, settings, extras, dispatch.is_series(X), library)
        if dispatch.is_series(X) and not library:
            return _as_series(result, X.name)
        if isinstance(X, np.ma.MaskedArray) and isinstance(result.filled, np.ndarray):
            return _each(np.ma.masked_invalid, result)
        if library and dispatch.is_eager_frame(result.filled):
            return _each(lambda frame: self._relabelled(frame, library), result)
        return result

    def _fill(
        self, data: Any, settings: Settings, extras: Extras, is_series: bool, library: str | None
    ) -> Transformed:
        """As in scikit-learn, columns without names are taken by their position."""
        model, transformer = self.model_, self._transformer
        if transformer.model is not model:
            transformer = Transformer(model)
        first, names = model.fits[0].columns[0], list(model.table_columns)
        is_plain = first.name == UNNAMED and first.labels == (None,)
        by_position = is_plain and dispatch.is_eager_frame(data) and not is_series
        is_array = isinstance(data, np.ndarray)
        is_counted = by_position or (is_array and (is_plain or names))
        if is_counted and data.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {data.shape[1]} features, but Imputer is expecting "
                f"{self.n_features_in_} features as input."
            )
        if by_position:
            return transformer.by_position(data, settings, extras)
        if not (is_array and names):
            return transformer.transform(data, settings, extras)
        result = transformer.transform(pd.DataFrame(data, columns=names), settings, extras)
        if library:
            return result
        std = result.std.reindex(columns=names).to_numpy(copy=True) if extras.std else None
        filled = result.filled.to_numpy(copy=True)
        if extras.indicators and data.dtype.kind == filled.dtype.kind == "f":
            filled = filled.astype(data.dtype, copy=False)  # the indicators widened it
        return result._replace(filled=filled, std=std)

    def _warn_of_gaps(self, result: Transformed, stacklevel: int) -> None:
        columns, roles = result.remaining, getattr(self, "report_", {}).get("copied", {})
        for name in result.copied_with_gaps:
            reason = f"in copied columns ({roles.get(name, 'not in the model')})"
            columns.setdefault(reason, []).append(name)
        if columns:
            warnings.warn(GapWarning(columns), stacklevel=stacklevel)

    def _relabelled(self, result: Any, library: str) -> Any:
        """Under `set_output`, scikit-learn names the result's columns in the order of the fit."""
        if fitted := self.model_.table_columns:
            frame, marked = dispatch.as_frame(result), self._indicators() or ()
            added = map(Std.name_for, fitted if self.uncertainty else ())
            names = dict.fromkeys([*fitted, *added, *(INDICATOR + name for name in marked)])
            if chosen := [name for name in names if name in frame.places]:
                result = frame.select(chosen)
        return dispatch.in_library(result, library)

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

    def _output_library(self) -> str | None:
        """What `set_output` asks for."""
        own = getattr(self, "_sklearn_output_config", {}).get("transform")
        library = own or get_config()["transform_output"]
        return None if library == "default" else library

    def _adopt(self, model: Model) -> None:
        self.model_, self._transformer = model, Transformer(model)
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
        self.indicator_: Any = None
        if model.indicators is not None:
            numbers = {name: place for place, name in enumerate(model.table_columns)}
            places = [numbers[name] if numbers else int(name) for name in model.indicators]
            labels = getattr(self, "feature_names_in_", None)
            self.indicator_ = indicator.fitted_indicator(places, self.n_features_in_, labels)


def _each(change: Callable[[Any], Any], result: Transformed) -> Transformed:
    std = None if result.std is None else change(result.std)
    return result._replace(filled=change(result.filled), std=std)


def _as_series(result: Transformed, name: Any) -> Transformed:
    if result.std is not None and not len(result.std.columns):
        raise InputError(NO_STD)
    return _each(lambda frame: frame[frame.columns[0]].rename(name), result)
