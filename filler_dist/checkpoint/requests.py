"""What a job was asked to do, and how two requests differ."""

import json
from collections.abc import Callable
from dataclasses import asdict, fields
from typing import Any

from filler_dist.checkpoint.journal import Request
from filler_dist.settings import BEFORE, Settings, flag
from filler_dist.storage.paths import AnyPath


def request_for(source: AnyPath, settings: Settings, model: str | None, **options: Any) -> Request:
    """`model` is the hash of one that was given. A job may go on on another device."""
    # An option that an earlier release lacked makes no other job of this one, while it has the
    # value that it gets when nobody gives it: its default, or that of a model from before it.
    unsaid = {
        option.name
        for option in fields(settings)
        if BEFORE in option.metadata
        and getattr(settings, option.name) == (option.metadata[BEFORE] if model else option.default)
    }
    given = asdict(settings) | options
    options = {name: x for name, x in given.items() if name not in {"device", *unsaid}}
    return dict(json.loads(json.dumps({"input": str(source), "model": model, "options": options})))


def differences(old: Request, new: Request, input_changes: Callable[[], str]) -> str:
    found = []
    if old["input"] != new["input"]:
        found.append(f"the input was {old['input']}")
    if old["model"] != new["model"]:
        found.append("--model was " + ("another model" if old["model"] else "not given"))
    for name in new["options"] | old["options"]:
        if (before := old["options"].get(name)) != (value := new["options"].get(name)):
            found.append(f"{flag(name)} was {_shown(before)} and is now {_shown(value)}")
    if not found and (changes := input_changes()):
        found.append(f"the input has changed ({changes})")
    return "; ".join(found)


def _shown(value: object) -> str:
    if isinstance(value, bool):
        return "on" if value else "off"
    text = ", ".join(value) if isinstance(value, list) else str(value)
    return "not given" if value in (None, []) else text
