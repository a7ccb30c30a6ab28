"""The model that filled an output, for a report that is asked for later.

A second fit need not give the same weights: on a GPU, sums are added in no fixed order.
"""

from pathlib import Path

from filler_dist.checkpoint.sink import Sink, StoreSink
from filler_dist.errors import InputError
from filler_dist.io import model_file
from filler_dist.io.model_file import beside
from filler_dist.model.model import Model
from filler_dist.storage import access, objects
from filler_dist.storage.lease import Lease
from filler_dist.storage.paths import AnyPath


def update(output: AnyPath, model: Model, is_given: bool, claim: Lease) -> None:
    """Keep the model that a file's job trained, in place of an earlier job's."""
    place = beside(output)
    if not is_given and _is_trained(model):
        claim.write(place, model_file.dumps(model))
    elif objects.describe(place) and model_file.metadata_of(place).get("sha256") != model.digest:
        objects.remove(place.parent, [place.name], claim.check)  # unless it is the given one
    if isinstance(place, Path) and isinstance(output, Path):
        access.inherit(place, output)  # a model tells of the data


def find(output: Sink, digest: str) -> Model | None:
    if isinstance(output, StoreSink):
        return model_file.load(output.path)
    model = model_file.load(place) if objects.describe(place := beside(output.path)) else None
    return model if model and model.digest == digest else None


def confirm(refitted: Model, digest: str, output: Sink) -> Model:
    """Where none is kept, a second fit serves only if it is the same. Means always are."""
    if _is_trained(refitted) and refitted.digest != digest:
        raise InputError(
            f"The model that filled {output.path} is not at {beside(output.path)}, and a second "
            "fit gave another. Pass --overwrite with --report, to fill it anew."
        )
    return refitted


def _is_trained(model: Model) -> bool:
    return any(fit.method != "mean" for fit in model.fits)
