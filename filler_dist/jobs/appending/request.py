"""What --append asks for: the job that made the output, if there is one, and else a first job."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from filler_dist.checkpoint.identity import differences, request_for
from filler_dist.checkpoint.journal import APPEND, Request
from filler_dist.errors import InputError
from filler_dist.io.formats import Inputs, table_format
from filler_dist.jobs.appending.growth import refusal
from filler_dist.jobs.sinks import sink_for
from filler_dist.jobs.sinks.base import Earlier, GrowingSink, Sink
from filler_dist.jobs.state import JobSpec
from filler_dist.model.model import Model
from filler_dist.settings import Settings
from filler_dist.storage import objects
from filler_dist.storage.repositories import Place


def growing(sink: Sink) -> GrowingSink:
    if not isinstance(sink, GrowingSink):
        raise InputError(
            f"--append needs an output that can grow in place, and {sink.path.name} is written "
            "whole. End the output in .zarr or .icechunk."
        )
    return sink


def settings_for(
    earlier: Earlier, options: Mapping[str, Any], given: Model | None, output: object
) -> Settings:
    """The output's. An option may be repeated, but not changed."""
    typed = given.settings.for_model(options) if given else Settings.of(options)

    def request(settings: Settings, model: str | None) -> Request:
        whole = request_for(output, settings, None)
        named = {name: x for name, x in whole["options"].items() if name in options}
        return whole | {"model": model, "options": named}

    model = earlier.request["model"]
    other = given.digest if given and given.digest != earlier.summary["model_sha256"] else model
    if found := differences(request(earlier.settings, model), request(typed, other), str):
        raise refusal(output, found, "Leave that out, since an append goes on as the output began")
    return replace(earlier.settings, device=typed.device)


def to_extend(path: Place, overwrite: bool) -> Earlier | None:
    sink = growing(sink_for(path, None))
    objects.check_reach(sink.path)
    return None if overwrite else sink.earlier()


def with_append(spec: JobSpec, inputs: Inputs, earlier: Earlier | None) -> JobSpec:
    if inputs.files and table_format(inputs.files[0]):
        raise InputError(
            "--append takes arrays, and the input is a table. Fill each new part of it on its own, "
            "with one --model."
        )
    if not earlier:
        return replace(spec, will_grow=True)
    options = earlier.request["options"] | {APPEND: True}
    request = earlier.request | {"input": spec.request["input"], "options": options}
    return replace(spec, request=request, will_grow=True)
