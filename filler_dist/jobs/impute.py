"""The steps of a job that has its cluster and its lease: to a model, and on to the commit."""

import json
from dataclasses import asdict
from typing import Any

from filler_dist import __version__
from filler_dist.checkpoint.journal import MODEL
from filler_dist.checkpoint.sink import FORMAT, FileSink, StoreSink
from filler_dist.checkpoint.state import JobState
from filler_dist.executors.distributed import Engine
from filler_dist.io import model_file
from filler_dist.io.file_sink import Destination
from filler_dist.io.zarr.reader import open_store
from filler_dist.io.zarr.writer import ZarrWriter
from filler_dist.layouts.arrange import Arrangement
from filler_dist.model.model import Model
from filler_dist.model.stored import write_settings
from filler_dist.pipeline.fit import fit_all
from filler_dist.results.summary import describe_devices, describe_fill, describe_model
from filler_dist.settings import Settings


def obtain_model(engine: Engine, attempt: JobState, given: Model | None) -> Model:
    """The job's model, saved where the workers load it."""
    journal = attempt.journal
    if given and attempt.replaces_work:  # the old output goes once the input is known to be sound
        for number, layout in engine.layouts.items():
            given.fits[number].screen(layout, engine.survey(number).screen)
    if journal.has(MODEL):
        return given or model_file.load(journal.folder / MODEL)
    model = given or fit_all(engine, only_for_gaps=True)
    journal.write(MODEL, model_file.dumps(model))
    return model


def fill_and_commit(
    engine: Engine, attempt: JobState, model: Model, destination: Destination, is_given: bool
) -> dict[str, Any]:
    """Pass 2 and the commit. Returns the summary's fields."""
    output, request, source = attempt.order.output, attempt.order.request, engine.source
    if isinstance(output, StoreSink):
        attempt.begin(model_file.dumps(model))
        tree = ZarrWriter(output.path, attempt.claim)
    else:
        tree = ZarrWriter(attempt.journal.folder / "store", attempt.claim)
    tallies = engine.fill(model, attempt.journal.folder / MODEL, tree)

    fingerprint = attempt.check_input()
    summary = describe(engine, model) | describe_fill(engine.layouts, tallies)
    summary["format"] = destination.kind
    summary["devices"] = describe_devices(() if is_given else model.fits, tallies.values())
    provenance = _provenance(model, engine.settings, summary, is_given)
    if isinstance(output, FileSink):
        provenance |= output.record(request, fingerprint, summary)
    zarr_format = source.template(next(iter(source.variables))).metadata.zarr_format
    tree.commit(source.groups | {"": source.groups[""] | provenance}, zarr_format)

    if isinstance(output, StoreSink):
        output.finish(attempt.claim, request, fingerprint, summary)
    else:
        filled, folder = open_store(tree.place), attempt.export_folder()
        reporter = engine.workers.reporter
        draft = destination.export(filled, source, engine.layouts, provenance, folder, reporter)
        attempt.begin()
        attempt.claim.check()
        destination.publish(draft, provenance)
    attempt.is_committed = True
    return summary


def describe(engine: Engine, model: Model) -> dict[str, Any]:
    described = describe_model(Arrangement(engine.layouts, engine.copied), model)
    return described | {"fits": [asdict(report) for report in described["fits"]]}


def _provenance(
    model: Model, settings: Settings, summary: dict[str, Any], is_given: bool
) -> dict[str, Any]:
    """Flat attributes of text and numbers, so that the output can go on to NetCDF."""
    return {
        "filler_format": FORMAT,
        "filler_version": __version__,
        "filler_method": settings.method,
        "filler_seed": settings.seed,
        "filler_settings": json.dumps(write_settings(settings)),
        "filler_model": "given" if is_given else "fitted",
        "filler_model_sha256": model.digest,
        "filler_fits": json.dumps(summary["fits"]),
    }
