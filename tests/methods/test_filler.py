"""G-NeuroDAVIS and the two searches."""

import numpy as np
import pytest
import torch
from torch import nn

from filler_dist import Imputer, InputError
from filler_dist.methods.base import Loading, Weights
from filler_dist.methods.filler import Filler
from filler_dist.methods.filler.atlas import AtlasSearch, chart
from filler_dist.methods.filler.search import ROUNDS, BoxSearch
from tests.support.helpers import curve, hide, mean_filled, rmse, stored, write_array

BOX = torch.tensor([[-1.0, -1.0], [1.0, 1.0]])
SEARCHES = ["atlas", "paper"]


def known_decoder(seed=0, width=12):
    """A smooth, one-to-one map of the square into `width` features."""
    generator = torch.Generator().manual_seed(seed)
    decoder = nn.Sequential(nn.Linear(2, width), nn.Tanh()).requires_grad_(False)
    for parameter in decoder.parameters():
        parameter.normal_(std=0.7, generator=generator)
    return decoder


def points(count, seed):
    return torch.rand(count, 2, generator=torch.Generator().manual_seed(seed)) * 2 - 1


def planted(decoder):
    latent = points(200, seed=5) * 0.95
    truth = decoder(latent).numpy()
    return latent, truth, torch.from_numpy(hide(truth))


def masked_loss(decoded, rows):
    return (decoded.double() - rows).square().nansum(dim=-1)


def atlas(decoder):
    return AtlasSearch(decoder, chart(decoder, points(2000, 1), torch.Generator().manual_seed(0)))


def test_the_papers_best_loss_never_rises_and_its_box_shrinks():
    decoder = known_decoder()
    _, _, rows = planted(decoder)
    rounds = list(BoxSearch(decoder, BOX, seed=0).rounds(rows))
    losses = torch.stack([masked_loss(decoder(one.best), rows) for one in rounds])
    assert len(rounds) == ROUNDS
    assert (losses.diff(dim=0) <= 1e-7).all()
    torch.testing.assert_close(losses[-1].float(), rounds[-1].loss, atol=1e-6, rtol=1e-3)
    for number, one in enumerate(rounds):
        low, high = one.box.unbind(dim=1)
        assert ((low >= -1) & (high <= 1) & (high - low <= 2 * 0.5**number + 1e-6)).all()


def test_the_atlas_best_loss_never_rises_and_equals_an_exhaustive_search():
    decoder = known_decoder()
    search, (_, _, rows) = atlas(decoder), planted(decoder)
    everything = decoder(search.points.flatten(0, 1))
    first = masked_loss(decoder(search.points[:, 0]), rows[:, None]).amin(dim=1)
    second = masked_loss(everything[search.find([rows])], rows)
    assert (second <= first + 1e-6).all()
    exhaustive = torch.stack([masked_loss(everything, row).min() for row in rows])
    assert (second <= exhaustive + 1e-5).float().mean() > 0.9


@pytest.mark.parametrize("width", [12, 300])
def test_both_searches_recover_a_planted_point(width):
    decoder = known_decoder(width=width)
    latent, _, rows = planted(decoder)
    *_, last = BoxSearch(decoder, BOX, seed=0).rounds(rows)
    assert (last.best - latent).norm(dim=1).max() < 0.005
    # The atlas has 16,384 points in a square of side 2, so about 0.016 apart.
    assert (atlas(decoder).locate(rows) - latent).norm(dim=1).median() < 0.016


@pytest.mark.parametrize("search", SEARCHES)
def test_any_decoder_serves_in_the_datas_own_units(search):
    decoder = nn.Sequential(known_decoder(), nn.Dropout(0.5), nn.Unflatten(1, (3, 4))).double()
    truth = decoder.eval()(points(300, 2).double()).numpy()
    gappy = hide(truth)
    imputer = Imputer("filler", search=search, decoder=decoder.train(), embedding=points(500, 3))
    assert rmse(imputer.fit_transform(gappy), truth, gappy) < 0.02
    assert decoder.training
    assert decoder[0][0].weight.dtype == torch.float64


def test_a_decoder_of_ones_own_is_saved_as_weights_and_reaches_workers(
    impute, tmp_path, source, out
):
    decoder, path = known_decoder(), tmp_path / "model.safetensors"
    _, truth, rows = planted(decoder)
    gappy = rows.numpy()
    imputer = Imputer("filler", decoder=decoder, embedding=points(500, 3)).fit(gappy)
    imputer.save(path)
    again = Imputer.load(path, decoder=known_decoder(seed=9))
    np.testing.assert_array_equal(again.transform(gappy), imputer.transform(gappy))
    impute(write_array(source, gappy), out, model=again)
    assert rmse(stored(out), truth, gappy) < 0.02

    with pytest.raises(InputError, match="never its code"):
        Imputer.load(path)
    with pytest.raises(InputError, match="architecture"):
        Imputer.load(path, decoder=nn.Sequential(nn.Linear(2, 12), nn.ReLU()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embedding": np.zeros((5, 3))}, r"shape \(n, 2\)"),
        ({"decoder": nn.Linear(2, 5)}, "12 features"),
        ({"decoder": nn.Linear(3, 12)}, "2-D"),
        ({"embedding": None}, "go together"),
        ({"method": "mean"}, "go together"),
    ],
)
def test_a_decoder_that_does_not_fit_is_refused(options, message):
    given = {"method": "filler", "decoder": known_decoder(), "embedding": points(50, 0)} | options
    with pytest.raises(InputError, match=message):
        Imputer(**given).fit(hide(curve(columns=12)))


@pytest.mark.parametrize("trained_on", ["complete", "gappy"])
def test_g_neurodavis_learns_a_curve(trained_on):
    train, truth = curve(seed=0), curve(200, seed=1)
    imputer = Imputer("filler", steps=400).fit(train if trained_on == "complete" else hide(train))
    gappy = hide(truth, seed=2)
    for search in SEARCHES:
        filled = imputer.set_params(search=search).transform(gappy)
        assert rmse(filled, truth, gappy) < 0.2 * rmse(mean_filled(gappy), truth, gappy)


def test_the_atlas_drops_the_noise_digits_of_images_at_no_cost():
    truth = 280 + 10 * curve(300, 36) + np.random.default_rng(0).normal(size=(300, 36))
    gappy = hide(truth.astype(np.float32))
    imputer = Imputer("filler", steps=60).fit(gappy.reshape(-1, 6, 6))
    rounded = imputer.transform(gappy.reshape(-1, 6, 6)).reshape(gappy.shape)
    fit = imputer.model_.fits[0]
    exact = Filler().load(Weights({"seed": 0}, fit.weights.tensors), fit.schema, Loading())(gappy)
    gaps = np.isnan(gappy)
    assert len(np.unique(rounded[gaps])) < len(np.unique(exact[gaps])) / 3
    assert rmse(rounded, truth, gappy) == pytest.approx(rmse(exact, truth, gappy), rel=1e-3)
    np.testing.assert_array_equal(rounded[~gaps], gappy[~gaps])


def test_a_large_offset_keeps_its_small_variation():
    truth = curve().astype(np.float64) * 1e-3 + 1e9
    gappy = hide(truth)
    assert rmse(Imputer("filler", steps=300).fit_transform(gappy), truth, gappy) < 2e-4


def test_a_fit_follows_its_seed_and_leaves_global_random_state_alone():
    gappy = hide(curve())
    before = torch.get_rng_state(), np.random.get_state()[1].copy()  # noqa: NPY002
    a, b, c = (Imputer("filler", steps=20, random_state=s).fit_transform(gappy) for s in (1, 1, 2))
    np.testing.assert_array_equal(a, b)
    assert (a != c).any()
    assert torch.equal(torch.get_rng_state(), before[0])
    np.testing.assert_array_equal(np.random.get_state()[1], before[1])  # noqa: NPY002


def test_the_widest_row_that_is_promised_works():
    gappy = hide(curve(12, 2**16))
    filled = Imputer("filler", steps=2).fit_transform(gappy)
    assert np.isfinite(filled[:, ~np.isnan(gappy).all(axis=0)]).all()
