"""The guided method, through its own interface: rows in, weights and estimates out."""

import json
from dataclasses import dataclass

import numpy as np
import pytest
import torch

from filler_dist.errors import JobError
from filler_dist.methods.base import Field, Holdout, Schema, Training, Weights
from filler_dist.methods.guided import gaussian
from filler_dist.methods.guided.config import ImageShape, find_image
from filler_dist.methods.guided.images import ImageNetwork, _blur, _squares
from filler_dist.methods.guided.model import train
from filler_dist.methods.guided.predictor import GuidedPredictor
from filler_dist.methods.guided.tables import TableNetwork
from filler_dist.methods.validation.holdout import hold_out
from filler_dist.stats.sampling import Sample
from filler_dist.stats.statistics import Statistics


@dataclass
class Fit:
    gappy: np.ndarray
    schema: Schema
    weights: Weights

    def fill(self, rows=None):
        rows = self.gappy if rows is None else rows
        return GuidedPredictor(self.weights, self.schema, "cpu")(rows)

    def error(self, truth, columns=slice(None), rows=None):
        """The error in the gaps, as a share of the mean's."""
        rows = self.gappy if rows is None else rows
        gaps = np.isnan(rows[:, columns])
        ours, means = (
            np.mean((fill - truth)[:, columns][gaps] ** 2)
            for fill in (self.fill(rows), self.schema.statistics.mean)
        )
        return np.sqrt(ours / means)


def prepare(gappy, shapes=None, levels=None):
    fields = tuple(Field(f"v{i}", shape) for i, shape in enumerate(shapes or [gappy.shape[1:]]))
    schema = Schema(fields, Statistics.of(gappy), levels or {})
    positions = np.flatnonzero(~np.isnan(gappy).all(axis=1))
    return (*hold_out(Sample(gappy[positions], positions), schema, 0), schema)


def fit(gappy, shapes=None, levels=None, **training):
    rows, holdout, schema = prepare(gappy, shapes, levels)
    return Fit(gappy, schema, train(rows, holdout, schema, Training(**training)))


def hide(truth, rate=0.2):
    return np.where(np.random.default_rng(1).random(truth.shape) < rate, np.nan, truth)


def related(rows, width):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, 1)) + 0.2 * rng.normal(size=(rows, width))


def waves(count, height, width, channels=1):
    """Smooth images of shape (count, channels, height, width)."""
    rng = np.random.default_rng(0)
    down, across, phase = rng.uniform(-1, 1, (3, count, 1, 1, 1))
    y, x = np.mgrid[:height, :width]
    shifts = np.arange(channels)[:, None, None]
    return np.sin(4 * (down * y / height + across * x / width + phase) + shifts).astype(np.float32)


@pytest.fixture
def rng():
    return np.random.default_rng(2)


def test_a_nonlinear_relation_is_recovered(rng):
    a, b = rng.uniform(-2, 2, (2, 2000))
    truth = np.stack([a, b, a * b, np.cos(2 * a)], axis=1)
    gappy = np.concatenate([truth[:, :2], hide(truth[:, 2:])], axis=1)
    model = fit(gappy, steps=250)
    assert model.error(truth, 2) < 0.15  # a linear model would score 1 on both
    assert model.error(truth, 3) < 0.15
    assert not {2, 3} & set(model.weights.config["mean_columns"])


@pytest.mark.parametrize(("rows", "slack"), [(100, 1.04), (1500, 1.005)])
def test_noise_is_filled_no_worse_than_by_the_mean(rng, rows, slack):
    truth = rng.normal(size=(rows, 6))
    model = fit(hide(truth))
    assert model.error(truth) < slack

    column = model.weights.config["mean_columns"][0]
    fills = model.fill()[np.isnan(model.gappy[:, column]), column]
    assert np.ptp(fills) == 0
    assert fills[0] == pytest.approx(np.nanmean(model.gappy[:, column]), abs=0.1)


def test_awkward_columns_get_sensible_fills(rng):
    signal = related(1500, 7)
    columns = {
        "tiny": 1e-6 * signal[:, 0],
        "huge": 1e6 * signal[:, 1],
        "offset": 1e9 + 1e-3 * signal[:, 2],
        "binary": signal[:, 3] > 0,
        "skewed": np.exp(signal[:, 4]),
        "rare": signal[:, 5],
        "cauchy": rng.standard_cauchy(1500),
        "constant": np.full(1500, 290.1),
        "unseen": np.full(1500, np.nan),
    }
    at = {name: column for column, name in enumerate(columns)}
    truth = np.stack(list(columns.values()), axis=1)
    gappy = hide(truth)
    gappy[rng.random(1500) < 0.99, at["rare"]] = np.nan
    model = fit(gappy, steps=150)

    assert np.isfinite(model.fill()).all()
    assert (model.fill()[:, at["constant"]] == 290.1).all()
    limits = {"tiny": 0.4, "huge": 0.4, "offset": 0.4, "binary": 0.6, "skewed": 0.6, "rare": 0.9}
    for name, limit in (limits | {"cauchy": 1.1}).items():
        assert model.error(truth, at[name]) < limit, name


def test_ten_rows():
    truth = related(10, 3)
    assert fit(hide(truth)).error(truth) < 1


@pytest.mark.parametrize("rows", [1, 2, 5])
@pytest.mark.parametrize("shape", [(1,), (3,), (300,), (2, 2)])
def test_next_to_no_rows(rows, shape):
    model = fit(related(rows, int(np.prod(shape))), [shape])
    assert np.isfinite(model.fill(hide(model.gappy, 0.5))).all()


def test_a_single_column_gets_about_its_mean(rng):
    model = fit(hide(rng.exponential(size=(300, 1))), steps=50)
    fills = model.fill()[np.isnan(model.gappy)]
    np.testing.assert_allclose(fills, model.schema.statistics.mean[0], atol=0.15)


def test_categories_are_filled_and_inform_the_numbers(rng):
    kind = rng.integers(5, size=800)
    size = rng.permutation(5)[kind] + 0.05 * rng.normal(size=800)
    truth = np.stack([kind, size, kind % 2], axis=1)
    gappy = truth.copy()
    gappy[0::5, 0] = gappy[1::5, 1] = np.nan
    model = fit(gappy, levels={0: 5, 2: 2}, steps=150)
    assert (model.fill()[::5, 0] == kind[::5]).mean() > 0.95
    assert model.error(truth, 1) < 0.2


def test_a_table_of_categories_alone(rng):
    codes = rng.integers(40, size=1000)
    truth = np.stack([codes, codes // 10], axis=1).astype(np.float32)
    gappy = truth.copy()
    gappy[::4, 1] = np.nan
    np.testing.assert_array_equal(fit(gappy, levels={0: 40, 1: 4}, steps=100).fill(), truth)


def test_columns_that_go_missing_together(rng):
    truth = related(1000, 8)
    truth[:, :6] **= 2
    gappy = truth.copy()
    gappy[rng.random(1000) < 0.4, :6] = np.nan
    assert fit(gappy, steps=150).error(truth) < 0.5


@pytest.mark.parametrize(
    ("shapes", "image"),
    [
        ([(9, 7)], ImageShape(1, 9, 7)),
        ([(1, 9, 7, 1)], ImageShape(1, 9, 7)),
        ([(3, 9, 7)], ImageShape(3, 9, 7)),
        ([(9, 7, 3)], ImageShape(3, 9, 7, channels_last=True)),
        ([(9, 7), (1, 9, 7)], ImageShape(2, 9, 7)),
        ([(9, 7), (7, 9)], None),
        ([(20, 20, 20)], None),
        ([(63,)], None),
        ([(), ()], None),
    ],
)
def test_images_are_recognised(shapes, image):
    fields = tuple(Field("x", shape) for shape in shapes)
    assert find_image(Schema(fields, Statistics.empty(1))) == image


@pytest.mark.parametrize("shape", [(1, 1, 2, 2), (3, 2, 6, 4)])
def test_the_quick_image_helpers_equal_torchs_own(rng, shape):
    planes = [torch.from_numpy(rng.normal(size=shape)).float() for _ in range(4)]
    planes[1] = planes[1].contiguous(memory_format=torch.channels_last)
    assert torch.equal(_squares(planes), torch.pixel_unshuffle(torch.cat(planes, dim=1), 2))
    kernel = torch.tensor([[1.0, 2, 1], [2, 4, 2], [1, 2, 1]]).expand(shape[1], 1, 3, 3)
    blurred = torch.conv2d(planes[1], kernel, padding=1, groups=shape[1])
    torch.testing.assert_close(_blur(planes[1]), blurred)


def test_complete_colour_images_prepare_for_blocks():
    images = waves(200, 9, 7, channels=3).transpose(0, 2, 3, 1)
    gappy = images.copy()
    gappy[:, 2:7, 1:5] = np.nan
    truth, gappy = images.reshape(200, -1), gappy.reshape(200, -1)
    assert fit(truth, [(9, 7, 3)], steps=80).error(truth, rows=gappy) < 0.3


def test_large_images_with_a_scale_for_each_variable():
    truth = (waves(24, 37, 41, channels=2) * [[[1e-4]], [[1e4]]]).reshape(24, -1)
    gappy = hide(truth, 0.4)
    gappy[:, :50] = np.nan
    model = fit(gappy, [(37, 41), (37, 41)], steps=30)
    assert model.error(truth, slice(50, 37 * 41)) < 0.5
    assert model.error(truth, slice(37 * 41, None)) < 0.5


@pytest.mark.parametrize("width", [300, 1500])
def test_wide_flat_rows(width):
    truth = related(80, width)
    assert fit(hide(truth), steps=60).error(truth) < 0.5


@pytest.mark.parametrize("shape", [(65_536,), (256, 256)])
def test_weights_grow_with_the_width_and_not_its_square(shape):
    model = fit(hide(related(4, 65_536).astype(np.float32)), [shape], steps=1)
    assert sum(tensor.size for tensor in model.weights.tensors.values()) < 1000 * 65_536
    assert np.isfinite(model.fill()).all()


@pytest.mark.parametrize(("network", "shape"), [(TableNetwork, (16,)), (ImageNetwork, (4, 4))])
def test_hidden_cells_never_reach_the_network(monkeypatch, network, shape):
    rows, holdout, schema = prepare(hide(related(300, 16)), [shape])
    loss, asked = network.loss, []

    def watched(self, batch):
        assert (batch.rows.isnan() | batch.truth.isnan()).all()
        gone = torch.from_numpy(np.isnan(rows))[batch.index]  # real gaps and held-out cells
        assert batch.rows[gone].isnan().all()
        assert batch.truth[gone].isnan().all()
        asked.append((~batch.truth.isnan()).sum())
        return loss(self, batch)

    monkeypatch.setattr(network, "loss", watched)
    train(rows, holdout, schema, Training(steps=5))
    assert min(asked) > 0


@pytest.mark.parametrize("shape", [(16,), (4, 4)])
def test_holdout_values_only_validate_the_weights(shape):
    rows, holdout, schema = prepare(hide(related(300, 16)), [shape])
    nudged = Holdout(holdout.index, holdout.truth + 1e-3)
    first, second = (train(rows, h, schema, Training(steps=10)) for h in (holdout, nudged))
    np.testing.assert_equal(first.tensors, second.tensors)


@pytest.mark.parametrize("shape", [(16,), (4, 4)])
def test_a_fill_does_not_depend_on_the_other_rows(shape):
    model = fit(hide(related(300, 16)), [shape], steps=20)
    others = model.gappy * 1e30
    others[7] = model.gappy[7]
    np.testing.assert_allclose(model.fill(others)[7], model.fill()[7], atol=1e-5)
    np.testing.assert_allclose(model.fill(model.gappy[7:8])[0], model.fill()[7], atol=1e-5)
    assert np.isfinite(model.fill(others)).all()


@pytest.mark.parametrize("shape", [(16,), (4, 4)])
def test_a_fit_follows_its_seed_and_touches_nothing_else(shape):
    rows, holdout, schema = prepare(hide(related(300, 16)), [shape])
    before = rows.copy(), torch.get_rng_state().numpy(), np.random.get_state()  # noqa: NPY002
    first, again, other = (
        train(rows, holdout, schema, Training(seed=seed, steps=10)) for seed in (1, 1, 2)
    )
    GuidedPredictor(first, schema, "cpu")
    after = rows, torch.get_rng_state().numpy(), np.random.get_state()  # noqa: NPY002

    np.testing.assert_equal(after, before)
    np.testing.assert_equal(first.tensors, again.tensors)
    assert any((first.tensors[name] != other.tensors[name]).any() for name in first.tensors)
    json.dumps(first.config, allow_nan=False)


def test_training_reports_progress_and_stops_when_it_no_longer_improves(rng):
    reports = []
    model = fit(hide(rng.normal(size=(150, 4))), steps=400, progress=lambda *r: reports.append(r))
    done, planned = reports[-1]
    assert reports[0] == (1, 400)
    assert model.weights.config["steps"] < done == planned < 400


def test_a_fit_that_diverges_yields_no_model(monkeypatch):
    loss = TableNetwork.loss
    monkeypatch.setattr(TableNetwork, "loss", lambda *given: loss(*given) * torch.inf)
    with pytest.raises(JobError, match="diverged"):
        fit(hide(related(100, 4)))


def test_the_gaussian_start_is_the_conditional_mean(rng):
    covariance = np.cov(related(50, 6), rowvar=False)
    row, shown = rng.normal(size=6), np.array([1, 0, 1, 0, 0, 1], bool)
    exact = covariance[:, shown] @ np.linalg.solve(covariance[shown][:, shown], row[shown])
    given = (row * shown)[None], shown[None] * 1.0, np.linalg.inv(covariance)
    np.testing.assert_allclose(
        gaussian.complete(*map(torch.from_numpy, given))[0], exact, atol=1e-6
    )
