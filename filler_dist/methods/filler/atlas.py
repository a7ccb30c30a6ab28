"""FILLER's search, shared between rows.

When all rows see the same candidates, these are decoded once, into an atlas A. With m for the
mask and x zero in the gaps, the masked loss of every row against every candidate is then one
matrix product, [m, x] @ [A*A, -2A].T, plus a constant for each row. Decodings of a plane vary
in few directions, so for wide rows the product is taken along the atlas's leading axes only.
"""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from filler_dist.methods.filler.search import Decoder
from filler_dist.methods.nn import hardware

CELLS = 256
POINTS_PER_CELL = 64
PROBES = 5  # how many of its best cells a row looks into
ATLAS_BYTES = 2**27
BATCH_CELLS = 2**22
SLAB_CELLS = 2**17  # stays in a processor's cache
BUCKET = 32  # how many of the rows that probe one cell share a product
LOST_ENERGY, FEWEST_AXES = 0.005, 128
# Narrow rows have many near ties, which float32 would settle differently from batch to batch.
NARROW = 128
SKETCH_WIDTH = 128
LLOYD_ROUNDS = 10


def chart(decoder: Decoder, embedding: Tensor, generator: torch.Generator) -> Tensor:
    """Choose the atlas's (cells, points, 2) latent points; each cell's first stands for it.

    Cells are clusters of decodings, not of latent points: neighbours in the plane can decode
    very differently, and round one judges a whole cell by one point.
    """
    width = decoder(embedding[:1]).shape[1]
    share = math.sqrt(min(1.0, ATLAS_BYTES / (4 * width) / (CELLS * POINTS_PER_CELL)))
    cells, points = max(PROBES, int(CELLS * share)), max(1, int(POINTS_PER_CELL * share))

    pool = _candidates(embedding, cells * points, generator)
    sketch = _sketch(decoder, pool, width, generator)
    centres = sketch[torch.randperm(len(pool), generator=generator)[:cells]]
    for _ in range(LLOYD_ROUNDS):
        home = torch.cdist(sketch, centres).argmin(dim=1)
        members = home.new_zeros(cells).index_add_(0, home, torch.ones_like(home))[:, None]
        sums = torch.zeros_like(centres).index_add_(0, home, sketch)
        centres = torch.where(members > 0, sums / members, centres)

    # A cell takes its own points first, nearest to its centre in front. A crowded cell keeps an
    # even selection of them, and a sparse one borrows from its neighbours.
    distance = torch.cdist(centres, sketch)
    foreign = distance.argmin(dim=0) != torch.arange(cells, device=pool.device)[:, None]
    ranked = (distance + foreign * distance.max()).argsort(dim=1, stable=True)
    span = (~foreign).sum(dim=1, keepdim=True).clamp(min=points)
    return pool[ranked.gather(1, torch.arange(points, device=pool.device) * span // points)]


def _candidates(embedding: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """`count` of the embedded rows or, where there are fewer, all of them and points around."""
    known = embedding[torch.randperm(len(embedding), generator=generator)[:count]]
    if len(known) == count:
        return known
    low, high = known.aminmax(dim=0)
    nearest = (
        torch.cdist(part, known).topk(min(4, len(known)), largest=False)
        for part in known.split(256)
    )
    spacing = torch.cat([distances[:, -1] for distances, _ in nearest])
    around = torch.arange(count - len(known)) % len(known)
    noise = torch.randn(len(around), 2, generator=generator).to(known.device)
    drawn = known[around] + noise * spacing[around, None] / 2
    return torch.cat([known, drawn.clamp(low, high)])


def _sketch(decoder: Decoder, pool: Tensor, width: int, generator: torch.Generator) -> Tensor:
    """Decodings, randomly projected where they are wide: clustering needs only their distances."""
    origin = decoder(pool[:1])
    parts = (decoder(part) - origin for part in pool.split(max(1, BATCH_CELLS // width)))
    if width <= SKETCH_WIDTH:
        return torch.cat(list(parts))
    projection = torch.randn(width, SKETCH_WIDTH, generator=generator).to(pool.device)
    return torch.cat([part @ projection for part in parts])


def find_basis(decoder: Decoder, points: Tensor) -> Tensor | None:
    """The axes along which an atlas's rows are scored, unless they are narrow."""
    centre = decoder(points[:, 0]).mean(dim=0)
    if len(centre) <= NARROW:
        return None
    some = points[:, :: -(-points.shape[1] // 4)].flatten(0, 1)
    return _leading_axes(_terms(decoder(some), centre)).contiguous()


def _slab_rows(device: torch.device, width: int) -> int:
    """How many rows to take through a chain of operations at once. A GPU wants them all."""
    if hardware.is_gpu(device):
        return 2**31
    return max(1, SLAB_CELLS * torch.get_num_threads() // width)


def split_slabs(rows: Tensor) -> tuple[Tensor, ...]:
    return rows.split(max(64, _slab_rows(rows.device, rows.shape[1])))


class AtlasSearch:
    """Score one point of every cell, then all the points of each row's best cells.

    `basis` saves the call to `find_basis`.
    """

    def __init__(self, decoder: Decoder, points: Tensor, basis: Tensor | None = None) -> None:
        self.points = points
        cells, size, _ = points.shape
        # Centred values keep the product's terms small, and so its rounding.
        self.centre = decoder(points[:, 0]).mean(dim=0)
        width = len(self.centre)
        self.batch_rows = max(1, min(2**15, BATCH_CELLS // width))
        step = min(self.batch_rows, max(size, _slab_rows(points.device, width)))
        self.decoded, flat = points.new_empty(cells * size, width), points.flatten(0, 1)
        for decoded, part in zip(self.decoded.split(step), flat.split(step), strict=True):
            decoded.copy_(decoder(part))

        self.basis = find_basis(decoder, points) if basis is None else basis
        terms = [self._reduce(_terms(part, self.centre)) for part in self.decoded.split(step)]
        self.terms = torch.cat(terms).unflatten(0, (cells, size))
        self.leaders = self.terms[:, 0].contiguous()

    def locate(self, rows: Tensor) -> Tensor:
        """The best latent point of each row."""
        return self.points.flatten(0, 1)[self.find(split_slabs(rows))]

    def find(self, slabs: Iterable[Tensor]) -> Tensor:
        """Each row's best point, as an index into the flattened atlas."""
        return self._second_round(*self._first_round(slabs))

    def decode(self, found: Tensor) -> Tensor:
        return self.decoded.index_select(0, found)

    def _reduce(self, vectors: Tensor) -> Tensor:
        return vectors.double() if self.basis is None else vectors @ self.basis

    def _first_round(self, slabs: Iterable[Tensor]) -> tuple[Tensor, Tensor]:
        """The rows as vectors to multiply the terms by, and (n, PROBES) their best cells."""
        queries, probed = [], []
        for rows in slabs:
            vectors = rows.new_empty(len(rows), 2 * rows.shape[1])
            mask, centred = vectors.chunk(2, dim=1)
            mask.copy_(torch.eq(rows, rows, out=torch.empty_like(rows)))  # NaN alone differs
            torch.sub(rows, self.centre, out=centred).nan_to_num_()
            queries.append(self._reduce(vectors))
            probed.append(_least(queries[-1] @ self.leaders.T, PROBES))
        return torch.cat(queries), torch.cat(probed)

    def _second_round(self, query: Tensor, probed: Tensor) -> Tensor:
        """Bucket the rows by the cells that they probe, and score them in one batched product."""
        cells, size, axes = self.terms.shape
        slots, members, owners = _bucket(probed, cells)
        step = _slab_rows(query.device, size * axes)
        losses, choices = [], []
        for rows, owner in zip(members.split(step), owners.split(step), strict=True):
            buckets = query.index_select(0, rows.flatten()).unflatten(0, rows.shape)
            scores = (buckets @ self.terms.index_select(0, owner).mT).flatten(0, 1)
            choices.append(_least(scores, 1))
            losses.append(scores.gather(1, choices[-1]))
        best = _least(torch.cat(losses).take(slots), 1)
        return (probed * size + torch.cat(choices).take(slots)).gather(1, best)[:, 0]


def _terms(decoded: Tensor, centre: Tensor) -> Tensor:
    centred = decoded - centre
    return torch.cat([centred.square(), -2 * centred], dim=1)


def _bucket(probed: Tensor, cells: int) -> tuple[Tensor, Tensor, Tensor]:
    """The slot of each of the (n, PROBES) probes, the rows in each bucket, and each bucket's cell.

    There are buckets enough for the worst case, so that no shape depends on the values.
    """

    def upto(count: int) -> Tensor:
        return torch.arange(count, device=probed.device)

    sorted_cells, order = probed.flatten().sort()
    first_probe = torch.searchsorted(sorted_cells, upto(cells + 1))
    needed = (first_probe.diff() + BUCKET - 1) // BUCKET
    ends = needed.cumsum(0)
    shift = (ends - needed) * BUCKET - first_probe[:-1]
    slots = upto(len(order)) + shift[sorted_cells]
    buckets = len(order) // BUCKET + min(cells, len(order))
    members = order.new_zeros(buckets * BUCKET).scatter_(0, slots, order // PROBES)
    owners = torch.searchsorted(ends, upto(buckets), right=True).clamp(max=cells - 1)
    by_probe = torch.empty_like(slots).scatter_(0, order, slots)
    return by_probe.view_as(probed), members.view(buckets, BUCKET), owners


def _least(scores: Tensor, count: int) -> Tensor:
    """The columns of each row's `count` lowest scores, lowest first. It may overwrite those."""
    if hardware.is_gpu(scores.device):
        return scores.topk(count, largest=False).indices if count > 1 else scores.argmin(1, True)
    # NumPy's argmin is vectorised, and ten times as quick as torch's.
    values = scores.numpy()
    columns = [values.argmin(axis=1)]
    for _ in range(count - 1):
        values[np.arange(len(values)), columns[-1]] = np.inf
        columns.append(values.argmin(axis=1))
    return torch.from_numpy(np.stack(columns, axis=1))


def _leading_axes(vectors: Tensor) -> Tensor:
    """Orthonormal columns that span all but `LOST_ENERGY` of these rows."""
    energy, mixes = torch.linalg.eigh((vectors @ vectors.T).double())
    needed = int((energy.cumsum(0) > LOST_ENERGY * energy.sum()).sum())
    # A smooth decoder has its energy in very few axes, and its fine detail in the next.
    return torch.linalg.qr(vectors.T @ mixes[:, -max(needed, FEWEST_AXES) :].float()).Q
