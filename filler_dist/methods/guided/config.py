"""What to build and how long to train it, from the shape and size of the data alone."""

import math
from dataclasses import dataclass

from filler_dist.methods.base import Schema
from filler_dist.methods.validation.holdout import TABLE_WIDTH, is_table

MOST_CHANNELS = 16
GAUSSIAN_WIDTH = 1024  # beyond this, a matrix of every column against every other costs too much
BATCH_CELLS, SPREAD_CELLS = 2**20, 2**14


@dataclass(frozen=True)
class Picture:
    """How a row is an image."""

    channels: int
    height: int
    width: int
    channels_last: bool = False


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


@dataclass(frozen=True)
class TrainConfig:
    """How to train a network."""

    steps: int
    batch: int
    dropout: float = 0.0
    rate: float = 2.5e-3
    decay: float = 0.05


def find_picture(schema: Schema) -> Picture | None:
    """The image that each row is, if it is one."""
    shapes = {tuple(length for length in part.shape if length > 1) for part in schema.fields}
    if len(shapes) > 1 or schema.levels:
        return None
    (shape,) = shapes
    variables = len(schema.fields)
    if len(shape) == 2:
        return Picture(variables, shape[0], shape[1])
    if len(shape) == 3 and shape[0] < shape[2] and shape[0] <= MOST_CHANNELS:
        return Picture(variables * shape[0], shape[1], shape[2])
    if len(shape) == 3 and shape[2] <= MOST_CHANNELS and variables == 1:
        return Picture(shape[2], shape[0], shape[1], channels_last=True)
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

    if picture := find_picture(schema):
        features = min(64, 16 + 8 * picture.channels)
        shape = Architecture(latent=128, hidden=320, rounds=3, features=features, layers=3)
        return shape, TrainConfig(
            steps(14 * (rows * width) ** (1 / 3)), batch(160), rate=4e-3, decay=0.01
        )

    gaussian = 0 < numeric <= GAUSSIAN_WIDTH
    dropout = min(0.3, max(0.0, 0.1 * math.log(1000 * min(width, 64) / rows)))
    if not is_table(schema):
        shape = Architecture(latent=128, hidden=256, rounds=2, gaussian=gaussian)
        return shape, TrainConfig(steps(min(1200, 300 + rows / 10)), batch(256), dropout)

    tiny = rows <= 200
    latent, hidden = (32, 64) if tiny else (64, 160)
    components = min(1024, rows // 4, 2**15 // numeric) if numeric else 0
    # The fewer its rows, the more a mixture owes to its random start.
    mixtures = 1 if tiny else min(4, max(1, 20_000 // rows))
    bins = min(6, max(2, 128 // numeric)) if numeric else 0
    shape = Architecture(latent, hidden, 3, gaussian, components, mixtures, bins)
    return shape, TrainConfig(steps(300 + rows / 10), batch(512 if rows > 2000 else 256), dropout)


def gains_from_bfloat16(width: int) -> bool:
    """Narrow rows spend their time on other things than the products that could use it."""
    return width > TABLE_WIDTH


def for_spread(recipe: TrainConfig, width: int) -> TrainConfig:
    """How to train the network of errors, in about a twentieth of the time that `recipe` takes."""
    batch = min(recipe.batch, 256, max(2, SPREAD_CELLS // width))
    return TrainConfig(min(recipe.steps // 2 + 1, 80 + recipe.steps // 16), batch, rate=1e-2)
