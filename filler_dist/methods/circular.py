"""Any method on the circle: it learns and estimates the components of angles."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from filler_dist.methods.base import Estimates, Field, Predictor, Schema, StdPredictor
from filler_dist.methods.validation.scoring import Validation


def expand_schema(schema: Schema) -> Schema:
    """The sines of a whole image are an image too."""
    if not (angles := schema.angles):
        return schema
    sines = tuple(
        Field(part.name, part.shape if count == part.size else (count,))
        for part, columns in schema.spans
        if (count := len(angles.of(columns)))
    )
    plain = Schema(
        schema.fields + sines, angles.expand_statistics(schema.statistics), schema.levels
    )
    return replace(plain, covariates=schema.covariates, one_hot=schema.one_hot)


def collapse_validation(validation: Validation, schema: Schema) -> Validation:
    """From the errors of an angle's components, its own: the arc over the chord that they span."""
    errors = dict(validation.columns)
    for sine, (column, turn) in enumerate(schema.angles.turns.items(), start=schema.width):
        pairs = [errors.pop(component) for component in (column, sine) if component in errors]
        if len(pairs) == 2:
            ours, mean = np.arcsin((np.hypot(pairs[0], pairs[1]) / 2).clip(max=1)) * turn / np.pi
            errors[column] = float(ours), float(mean)
    return replace(validation, columns=dict(sorted(errors.items())))


def around(predictor: Predictor, schema: Schema) -> Predictor:
    """A predictor of `schema`'s rows, from one of expanded rows."""
    if not schema.angles:
        return predictor
    return (_WithStd if isinstance(predictor, StdPredictor) else _OnCircle)(predictor, schema)


@dataclass(frozen=True)
class _OnCircle:
    expanded: Any
    schema: Schema

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        return self._merged(self.expanded(self.schema.angles.expand(rows)), rows)

    def _merged(self, estimates: np.ndarray, rows: np.ndarray) -> np.ndarray:
        collapsed = self.schema.angles.collapse(estimates, self.schema.bounds)
        return np.where(np.isnan(rows), collapsed, rows)


class _WithStd(_OnCircle):
    def with_std(self, rows: np.ndarray) -> Estimates:
        estimates, std = self.expanded.with_std(self.schema.angles.expand(rows))
        return Estimates(
            self._merged(estimates, rows), self.schema.angles.collapse_std(estimates, std)
        )
