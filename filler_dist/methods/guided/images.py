"""The network for images, with or without channels."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from filler_dist.methods.guided.config import Architecture, ImageShape
from filler_dist.methods.guided.search import (
    Activations,
    Batch,
    Network,
    Search,
    clipped_error,
    magnitude,
    split,
)
from filler_dist.methods.nn import hardware, networks

THUMBNAIL_PIXELS = 1024
# The convolutions cost the most, and see many examples in every image. So they train on a crop
# of some of a batch's images, and the search on the whole of them all.
CROP_SIDE, CROP_ROWS, GREY_CROP_ROWS = 32, 24, 48
RECONSTRUCTION = 0.03  # the weight of the sketch's error on the shown pixels


class Refiner(nn.Module):
    """Convolutions that spread the residual on shown pixels to the gaps around them.

    They work on squares of 2 x 2 pixels, since few wide convolutions run faster than many thin.
    """

    def __init__(self, channels: int, arch: Architecture) -> None:
        super().__init__()
        features = arch.features
        dilations = [1 + layer % 2 for layer in range(arch.layers)]
        self.first = nn.Conv2d(16 * channels, features, 3, padding=1)
        self.middle = nn.ModuleList(
            nn.Conv2d(features, features, 3, padding=gap, dilation=gap) for gap in dilations
        )
        self.last = nn.Linear(features, 4 * channels)

    def forward(self, sketch: Tensor, residual: Tensor, shown: Tensor) -> Tensor:
        """A correction to the sketch. All are (n, channels, h, w)."""
        # Convolutions are slow to learn a division, so they are given the local average.
        nearby = _blur(residual) / (_blur(shown) + 1) * (1 - shown)
        planes = [2 * residual, 2 * nearby, sketch, shown - 0.5]
        height, width = sketch.shape[2:]
        if height % 2 or width % 2:
            planes = [functional.pad(plane, (0, width % 2, 0, height % 2)) for plane in planes]
        features = self.first(_squares(planes))
        for layer in self.middle:
            features = layer(functional.hardswish(features)).add_(features)
        correction = self.last(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return functional.pixel_shuffle(correction.contiguous(), 2)[:, :, :height, :width]


class ImageNetwork(Network):
    """A search on a thumbnail sketches the whole image, and convolutions add the detail."""

    low: Tensor
    high: Tensor
    backdrop: Tensor  # the mean image, under the name that model files hold

    def __init__(self, image: ImageShape, arch: Architecture) -> None:
        super().__init__()
        self.image = image
        channels, height, width = image.channels, image.height, image.width
        self.pool = min(height, width, math.ceil(math.sqrt(image.pixels / THUMBNAIL_PIXELS)))
        thumbnail = channels * math.ceil(height / self.pool) * math.ceil(width / self.pool)
        self.search = Search(thumbnail, thumbnail, arch)
        self.enlarge = nn.Linear(arch.latent, channels * height * width) if self.pool > 1 else None
        self.finish = Refiner(channels, arch)
        self.feature_sizes = arch.latent, 9
        for name in ("low", "high", "backdrop"):
            self.register_buffer(name, torch.empty(1, channels, height, width))

    @torch.no_grad()
    def prepare(self, rows: np.ndarray, bounds: np.ndarray, generator: torch.Generator) -> None:
        self.low[0], self.high[0] = self._images(torch.from_numpy(bounds))
        # Rows are centred pixel by pixel, so the lower bound shows the mean image, negated.
        mean = self.low.mean((2, 3), keepdim=True) - self.low
        self.backdrop[:] = mean / mean.std((2, 3), keepdim=True).clamp(min=1)
        networks.zero(self.enlarge or self.search.decode, self.finish.last)

    def forward(self, rows: Tensor) -> Tensor:
        images, *_ = self._estimate(rows)
        return self._rows(images)

    def activations(self, rows: Tensor, batch: Batch | None = None) -> Activations:
        images, sketch, latent = self._estimate(rows)
        values, shown = split(self._images(rows).clamp(self.low, self.high))
        near = _blur(shown)
        seen = images.lerp(values, shown) + self.backdrop
        misfit = _blur((values - sketch).abs() * shown)
        sizes = [
            images - self.low,
            self.high - images,
            images - sketch,
            misfit / (near + 1),
            _blur(_blur(misfit)) / (_blur(_blur(near)) + 1),
            _blur((seen - _blur(seen) / 16).abs()) / 16,
            _blur(seen - self.backdrop - self.low) / 16,
        ]
        planes = [*map(magnitude, sizes), near / 4 - 1, _blur(_blur(near)) / 1024 - 1]
        by_cell = torch.stack([self._rows(plane) for plane in planes], dim=2)
        is_number = rows.new_ones(rows.shape[1], dtype=torch.bool)
        return Activations(self._rows(images), functional.normalize(latent) * 8, by_cell, is_number)

    def draw_crop(self, rng: np.random.Generator) -> np.ndarray:
        return np.array([_crop_start(n, rng) for n in (self.image.height, self.image.width)])

    def loss(self, batch: Batch) -> Tensor:
        values, shown = split(self._images(batch.rows))
        truth, hidden = split(self._images(batch.truth))
        # Rows count nearly alike, or those with few gaps would hardly count.
        counts = hidden.sum((1, 2, 3), keepdim=True)
        weight = hidden / (counts + 0.2 * counts.mean() + 1e-6)
        sketch, _ = self._sketch(values, shown)
        rough = clipped_error(sketch, truth + values, self.low, self.high).square()
        total = _average(rough, weight) + RECONSTRUCTION * _average(rough, shown)

        def crop(images: Tensor) -> Tensor:
            assert batch.crop is not None
            count = GREY_CROP_ROWS if self.image.channels == 1 else CROP_ROWS
            return _crop(images[:count], batch.crop)

        low, high, shown = map(crop, (self.low, self.high, shown))
        # The sketch answers to its own loss alone, which trains both parts faster.
        sketch = crop(sketch.detach()).clamp(low, high)
        residual = crop(values) - sketch * shown
        images = sketch + self.finish(sketch + crop(self.backdrop), residual, shown)
        fine = clipped_error(images, crop(truth), low, high).square()
        return total + _average(fine, crop(weight))

    def total_error(self, rows: Tensor, truth: Tensor) -> Tensor:
        return (self(rows) - truth).square().masked_fill(truth.isnan(), 0).sum()

    def _estimate(self, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The finished images, their sketches and their latent points."""
        values, shown = split(self._images(rows).clamp(self.low, self.high))
        sketch, latent = self._sketch(values, shown)
        sketch = sketch.clamp(self.low, self.high)
        images = sketch + self.finish(sketch + self.backdrop, values - sketch * shown, shown)
        return images.clamp(self.low, self.high), sketch, latent

    def _rows(self, images: Tensor) -> Tensor:
        return (images.permute(0, 2, 3, 1) if self.image.channels_last else images).flatten(1)

    def _images(self, rows: Tensor) -> Tensor:
        plane = self.image.height, self.image.width
        if self.image.channels_last:
            return rows.unflatten(1, (*plane, -1)).permute(0, 3, 1, 2)
        return rows.unflatten(1, (-1, *plane))

    def _sketch(self, values: Tensor, shown: Tensor) -> tuple[Tensor, Tensor]:
        small, share, low, high = map(self._thumbnail, (values, shown, self.low, self.high))
        latent = self.search(small, share, 0.3 * (share - 0.5), bounds=(low, high))
        return (self.enlarge or self.search.decode)(latent).float().view(values.shape), latent

    def _thumbnail(self, images: Tensor) -> Tensor:
        if self.pool > 1:
            images = functional.avg_pool2d(images, self.pool, ceil_mode=True)
        return images.flatten(1)


def _average(errors: Tensor, weight: Tensor) -> Tensor:
    return (errors * weight).sum() / weight.sum().clamp(min=1e-6)


def _blur(planes: Tensor) -> Tensor:
    """Sum 3 x 3 neighbourhoods, with weights 1, 2, 1 along each side."""
    # Laid end to end, the padded lines make one long sum, which is quicker than many short ones.
    line, flat = planes.shape[3] + 2, functional.pad(planes, (1, 1, 1, 1)).contiguous().flatten(2)
    for shift in (line, 1, line, 1):
        flat = flat[..., shift:] + flat[..., :-shift]
    return flat.as_strided(planes.shape, (*flat.stride()[:2], line, 1))


def _squares(planes: list[Tensor]) -> Tensor:
    """`cat` and `pixel_unshuffle` by 2 into channels-last memory, moving two pixels at once."""
    count, channels, height, width = planes[0].shape
    moved = planes[0].new_empty(
        count, height // 2, width // 2, len(planes), channels, 2, dtype=torch.int64
    )
    for plane, target in zip(planes, moved.unbind(3), strict=True):
        pairs = plane.contiguous().view(-1).view(torch.int64)
        target.copy_(pairs.view(count, channels, -1, 2, width // 2).permute(0, 2, 4, 1, 3))
    return moved.flatten(3).view(torch.float32).permute(0, 3, 1, 2)


def _crop_start(length: int, rng: np.random.Generator) -> int:
    """A crop starts on a whole square, and meets the edges often enough."""
    start = int(rng.integers(length)) - CROP_SIDE // 2
    return max(0, min(start, length - CROP_SIDE)) // 2 * 2


def _crop(images: Tensor, corner: Tensor) -> Tensor:
    for dim, start in zip((2, 3), corner, strict=True):
        side = min(images.shape[dim], CROP_SIDE + images.shape[dim] % 2)
        if hardware.is_gpu(images.device):  # a slice would be the same in each replay of a step
            images = images.index_select(dim, start + torch.arange(side, device=images.device))
        else:
            images = images.narrow(dim, int(start), side)
    return images
