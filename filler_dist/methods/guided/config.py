"""What to build and how long to train it, from the shape and size of the data alone."""

import math
from dataclasses import dataclass

from filler_dist.methods.base import Schema
from filler_dist.methods.nn.training import TrainConfig
from filler_dist.methods.validation.holdout import is_table

MOST_CHANNELS = 16
GAUSSIAN_WIDTH = 1024  # beyond this, a matrix of every column against every other costs too much
BATCH_CELLS = 2**20
LARGE_CELLS, LARGE_STEPS = 2**23, 2400  # such a table leaves time for its fill, and for donors


@dataclass(frozen=True)
class ImageShape:
    """How a row is an image."""

    channels: int
    height: int
    width: int
    channels_last: bool = False

    @property
    def pixels(self) -> int:
        return self.height * self.width


@dataclass(frozen=True)
class Architecture:
    """The sizes of a network. A model file holds them, so that the defaults may change."""

    latent: int
    hidden: int
    rounds: int
    # Flat rows
    gaussian: bool = False
    components: int = 0  # of each mixture
    mixtures: int = 1
    bins: int = 0  # for each numeric column
    # Images
    features: int = 0
    layers: int = 0


def find_image(schema: Schema) -> ImageShape | None:
    """The image that each row is, if it is one."""
    shapes = {tuple(length for length in part.shape if length > 1) for part in schema.fields}
    if len(shapes) > 1 or schema.levels:
        return None
    (shape,) = shapes
    variables = len(schema.fields)
    if len(shape) == 2:
        return ImageShape(variables, shape[0], shape[1])
    if len(shape) == 3 and shape[0] < shape[2] and shape[0] <= MOST_CHANNELS:
        return ImageShape(variables * shape[0], shape[1], shape[2])
    if len(shape) == 3 and shape[2] <= MOST_CHANNELS and variables == 1:
        return ImageShape(shape[2], shape[0], shape[1], channels_last=True)
    return None


def choose(schema: Schema, rows: int) -> tuple[Architecture, TrainConfig]:
    """The defaults for a training sample of this many rows."""
    width = schema.width
    numeric = width - len(schema.levels)
    # Less data is learned sooner, and each step on wider rows costs more.
    affordable = 3600 / (1 + width / 10_000)

    def steps(wanted: float) -> int:
        return math.ceil(min(wanted, affordable, 3 * rows))

    def batch(wanted: int) -> int:
        return min(wanted, 2 * rows, max(16, BATCH_CELLS // width))

    if image := find_image(schema):
        # One channel is as well served by thin convolutions, if they learn at a higher rate.
        is_grey = image.channels == 1
        features, layers = (16, 4) if is_grey else (min(64, 16 + 8 * image.channels), 3)
        arch = Architecture(latent=128, hidden=320, rounds=3, features=features, layers=layers)
        wanted, factors = 14 * (rows * width) ** (1 / 3), {"finish": 2.5} if is_grey else {}
        return arch, TrainConfig(steps(wanted), batch(160), rate=4e-3, decay=0.01, factors=factors)

    gaussian = 0 < numeric <= GAUSSIAN_WIDTH
    dropout = min(0.3, max(0.0, 0.1 * math.log(1000 * min(width, 64) / rows)))
    if not is_table(schema):
        arch = Architecture(latent=128, hidden=256, rounds=2, gaussian=gaussian)
        return arch, TrainConfig(steps(min(1200, 300 + rows / 10)), batch(256), dropout)

    tiny = rows <= 200
    latent, hidden = (32, 64) if tiny else (64, 160)
    components = min(1024, rows // 4, 2**15 // numeric) if numeric else 0
    # The fewer its rows, the more a mixture owes to its random start.
    mixtures = 1 if tiny else min(4, max(1, 20_000 // rows))
    bins = min(6, max(2, 128 // numeric)) if numeric else 0
    arch = Architecture(latent, hidden, 3, gaussian, components, mixtures, bins)
    wanted = 300 + rows / 10 if rows * width < LARGE_CELLS else LARGE_STEPS
    return arch, TrainConfig(steps(wanted), batch(512 if rows > 2000 else 256), dropout)
