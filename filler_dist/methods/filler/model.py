"""From rows to weights, and from weights to a predictor."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn

from filler_dist.errors import InputError
from filler_dist.methods.base import Holdout, Loading, Schema, Training, Weights
from filler_dist.methods.filler import gneurodavis
from filler_dist.methods.filler.atlas import AtlasSearch, chart, find_basis, split_slabs
from filler_dist.methods.filler.search import BoxSearch, Decoder
from filler_dist.methods.nn import hardware, networks

QUANTA = "grains"  # their key in model files
FINENESS = 16  # quanta in the mean error, at least: rounding adds under 0.02% to the RMSE
FEWEST_CELLS = 100  # to measure that error on

Quantum = tuple[int, int, float]  # a variable's first column, its end, and a power of two


def train(rows: np.ndarray, holdout: Holdout, schema: Schema, training: Training) -> Weights:
    """Fit G-NeuroDAVIS, and chart its latent plane."""
    if (_unit_range(schema)[1] > np.finfo(rows.dtype).max).any():
        raise InputError(
            f"A column's range is wider than {rows.dtype} can hold, which is the limit for filler. "
            "Name any markers with --missing, or use --method guided."
        )
    generator = torch.Generator().manual_seed(training.seed)
    low, span = (part.astype(rows.dtype) for part in _unit_range(schema))
    scaled = torch.from_numpy(rows - low).div_(torch.from_numpy(span)).float().to(training.device)
    with torch.enable_grad():
        decoder, embedding = gneurodavis.train(scaled, training, generator)
    tensors = networks.export(decoder, "decoder.") | _plane(decoder, embedding, generator)
    weights = Weights({"seed": training.seed}, tensors)
    if any(part.is_spatial for part in schema.fields):
        estimates = FillerPredictor(weights, schema, Loading(training.device))(rows[holdout.index])
        weights.config[QUANTA] = _choose_quanta(estimates - holdout.truth, schema)
    return weights


def adopt(decoder: nn.Module, embedding: np.ndarray, schema: Schema, training: Training) -> Weights:
    """Chart the latent plane of a user's decoder, whose output is in the data's own units."""
    points = torch.tensor(np.asarray(torch.as_tensor(embedding).detach().cpu(), np.float32))
    if points.ndim != 2 or points.shape[1] != 2 or len(points) < 2 or not points.isfinite().all():
        raise InputError(
            "embedding must hold two or more finite latent points, in an array of shape (n, 2); "
            f"its shape is {tuple(points.shape)}."
        )
    decode = _flat(decoder)
    try:
        probe = decode(points[:8])
    except RuntimeError as error:
        raise InputError(f"The decoder must take a batch of 2-D points: {error}") from error
    if probe.shape[1] != schema.width or not probe.isfinite().all():
        raise InputError(
            f"The decoder must turn each latent point into the data's {schema.width:,} features, "
            f"all finite; it gave {probe.shape[1]:,} values."
        )
    tensors = networks.export(decode, "decoder.")
    tensors |= {"probe": probe.numpy(), "probed": points[:8].numpy()}
    plane = _plane(decode, points, torch.Generator().manual_seed(training.seed))
    return Weights({"seed": training.seed, "own_decoder": True}, tensors | plane)


class FillerPredictor:
    """A search, between the data's units and the decoder's.

    It stays in float32. Its result is a choice among points, which that rounding alters only in a
    rare tie, so its batches need no padding either.
    """

    def __init__(self, weights: Weights, schema: Schema, loading: Loading) -> None:
        device, config = hardware.locate(loading.device), weights.config
        decoder: nn.Module
        if loading.decoder is None:
            blank = gneurodavis.build_decoder(schema.width)
            decoder = networks.restore(blank, weights.tensors, "decoder.").to(device)
            self.low, self.span = _unit_range(schema)
        else:
            decoder = _restore_own(loading.decoder, weights).to(device)
            self.low, self.span = np.zeros(schema.width), np.ones(schema.width)

        keys = {"box", "atlas", "basis"} & weights.tensors.keys()
        plane = {key: torch.tensor(weights.tensors[key], device=device) for key in keys}
        self.search: BoxSearch | AtlasSearch
        self.quanta: list[Quantum] = []
        with hardware.autocast(device, bfloat16=False):  # whatever the caller has set
            if loading.search == "paper":
                self.search = BoxSearch(decoder, plane["box"], config["seed"])
            else:
                self.search = AtlasSearch(decoder, plane["atlas"], plane.get("basis"))
                self.quanta = config.get(QUANTA, [])

        # An offset comes off in the rows' own precision.
        units = torch.tensor(np.stack([self.low, self.span]))
        self.units = {dtype: units.to(device, dtype) for dtype in networks.BITS}
        self.categories = torch.tensor(list(schema.levels), dtype=torch.long, device=device)
        self.merge = networks.Merger(schema, device)
        self.batches = hardware.Batches(device, self.search.batch_rows, padded=False)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        filled = np.empty(rows.shape, rows.dtype)
        with hardware.autocast(self.batches.device, bfloat16=False):
            self.batches.run(self._fill, [rows], [filled])
        return filled

    def _fill(self, rows: Tensor, filled: Tensor) -> None:
        low, span = self.units[rows.dtype]
        slabs = split_slabs(rows)
        found = self.search.find((slab - low).div_(span).float() for slab in slabs)
        by_slab = found.split(len(slabs[0]))
        for best, slab, out in zip(by_slab, slabs, split_slabs(filled), strict=True):
            torch.addcmul(low, self.search.decode(best), span, out=out)
            for start, stop, size in self.quanta:
                out[:, start:stop].mul_(1 / size).round_().mul_(size)
            out.index_fill_(1, self.categories, 0)  # a value between two codes is no level
            self.merge(out, slab)


def _choose_quanta(errors: np.ndarray, schema: Schema) -> list[Quantum]:
    """What to round the fills of each image or grid to, from (k, d) errors on the holdout.

    The digits below are noise, which makes a chunk several times larger and slower to compress.
    """
    quanta = []
    for part, columns in schema.spans:
        own = errors[:, columns]
        own = np.abs(own[np.isfinite(own)], dtype=np.float64)
        # The mean size is below the root mean square, and an outlier moves it less.
        if part.is_spatial and len(own) >= FEWEST_CELLS and 1e-30 < own.mean() < 1e30:
            size = 2.0 ** math.floor(math.log2(own.mean() / FINENESS))
            quanta.append((columns.start, columns.stop, size))
    return quanta


def _unit_range(schema: Schema) -> tuple[np.ndarray, np.ndarray]:
    low, high = schema.bounds
    return low, np.where(high > low, high - low, 1.0)


@torch.no_grad()
def _plane(
    decoder: Decoder, embedding: Tensor, generator: torch.Generator
) -> dict[str, np.ndarray]:
    """What the two searches need to know of the embedding."""
    atlas, box = chart(decoder, embedding, generator), torch.stack(embedding.aminmax(dim=0))
    plane = {"box": box, "atlas": atlas, "basis": find_basis(decoder, atlas)}
    return {key: part.cpu().numpy() for key, part in plane.items() if part is not None}


def _flat(decoder: nn.Module) -> nn.Module:
    """A float32 copy that gives flat rows. The user's module keeps its mode and device."""
    if not isinstance(decoder, nn.Module):
        raise InputError(f"decoder must be a torch.nn.Module, not a {type(decoder).__name__}.")
    copied = nn.Sequential(copy.deepcopy(decoder), nn.Flatten())
    return copied.to("cpu", torch.float32).eval().requires_grad_(False)


def _restore_own(decoder: nn.Module, weights: Weights) -> nn.Module:
    other = InputError("The decoder is not of the architecture that this model was fitted with.")
    try:
        network = networks.restore(_flat(decoder), weights.tensors, "decoder.")
    except RuntimeError as error:
        raise other from error
    probe = weights.tensors["probe"]
    decoded = network(torch.tensor(weights.tensors["probed"])).numpy()
    if decoded.shape != probe.shape or np.abs(decoded - probe).max() > 1e-3 * np.abs(probe).max():
        raise other
    return network
