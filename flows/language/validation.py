"""Checks a mapping against its schema, and keeps whatever is sound for the checks that follow."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any, Generic, TypeVar, get_args

from pydantic import ValidationError

from flows.language import schema
from flows.language.problems import Location, listed, shown
from flows.language.schema import Keys

Schema = TypeVar("Schema", bound=Keys, covariant=True)

#: The other sections of the Intent File format, and what does their job in Django.
SECTIONS = {
    "entities": "Django models, registered with `flows.register`",
    "seeds": "fixtures or a data migration",
    "reports": "querysets and views",
    "permissions": "Django's groups and permissions",
    "notifications": "a process with a `notify` step",
    "schedules": "a django-q2 Schedule that calls `flows.start_many`",
    "integrations": "a delegate",
    "inbound": "a view that saves a record",
    "rollups": "queryset aggregates",
    "languages": "Django's translations",
    "uses": "INSTALLED_APPS",
}
EXPECTED = {"list_type": "a list", "dict_type": "a mapping", "bool_type": "`true` or `false`"}


@dataclass(frozen=True)
class Checked(Generic[Schema]):
    location: Location
    #: The keys that passed. A required one that did not is None.
    keys: Schema
    #: Every key that was written, sound or not.
    written: frozenset[str]
    #: The keys that were refused or are missing.
    faulty: frozenset[str]

    def among(self, names: tuple[str, ...]) -> list[str]:
        return [name for name in names if name in self.written]

    def lacks(self, why: str) -> None:
        """Report a missing key, unless another key was refused and may be a misspelling of it."""
        if not self.faulty:
            self.location.refuse(why)


def validate(model: type[Schema], data: Any, location: Location) -> Checked[Schema]:
    if not isinstance(data, dict):
        location.refuse(f"a mapping such as `{model.example}` is expected, not {shown(data)}.")
        return Checked(location, _partial(model, {}), frozenset(), frozenset(keys_of(model)))
    faulty = set()
    for key, value in data.items():
        if value is None and key in keys_of(model) and key not in ("args", "description", "value"):
            location.at(key).refuse("it has no value. Give it one, or remove the key.")
            faulty.add(key)
    empty = frozenset(faulty)
    try:
        keys = model.model_validate(data)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
        faulty.update(str(error["loc"][0]) for error in errors)
        for error in errors:
            if error["loc"][0] not in empty and not _is_misspelt(error):
                location.at(*error["loc"]).refuse(_explain(model, error, location))
        sound = {key: value for key, value in data.items() if key not in faulty}
        if model is schema.ProcessKeys and isinstance(trigger := data.get("trigger"), dict):
            # Keep the trigger's valid keys. They name the model, which all the other checks need.
            refused = {error["loc"][:2] for error in errors}
            sound["trigger"] = {key: value for key, value in trigger.items() if ("trigger", key) not in refused}
        keys = _partial(model, sound)
    return Checked(location, keys, frozenset(data), frozenset(faulty))


@cache
def keys_of(model: type[Keys]) -> dict[str, str]:
    """Map each key, as a definition spells it, to the name of its attribute on the model."""
    return {field.alias or name: name for name, field in model.model_fields.items()}


def _is_misspelt(error: Any) -> bool:
    """Whether a missing key is there under a wrong spelling, which has a problem of its own."""
    if error["type"] != "missing":
        return False
    return bool(get_close_matches(error["loc"][-1], [key[:20].lower() for key in error["input"]], n=1, cutoff=0.7))


def _partial(model: type[Schema], sound: dict[str, Any]) -> Schema:
    required: dict[str, Any] = {name: None for name, field in model.model_fields.items() if field.is_required()}
    keys = model.model_construct(**required)
    for key, value in sound.items():
        with suppress(ValidationError):
            model.__pydantic_validator__.validate_assignment(keys, keys_of(model)[key], value)
    return keys


def _explain(model: type[Keys], error: Any, location: Location) -> str:
    key_path, given = error["loc"], error["input"]
    match error["type"]:
        case "extra_forbidden":
            return _unknown(_model_at(model, key_path[:-1]), key_path[-1], location)
        case "missing":
            example = _model_at(model, key_path[:-1]).example
            return "it is required. Add it" + (f", as in `{example}`." if example else ".")
        case "value_error":
            return str(error["ctx"]["error"])
        case "model_type":
            return f"it takes a mapping such as `{_model_at(model, key_path).example}`, not {shown(given)}."
        case "literal_error":
            allowed = error["ctx"]["expected"].replace("'", "`")
            return f"it takes {allowed}, not {shown(given)}."
        case "too_short":
            return f"it needs {error['ctx']['min_length']} or more entries, and has {error['ctx']['actual_length']}."
    return f"it takes {EXPECTED.get(error['type'], 'another kind of value')}, not {shown(given)}."


def _model_at(model: type[Keys], key_path: tuple[str | int, ...]) -> type[Keys]:
    for key in key_path:
        if isinstance(key, str):
            model = next(_models_in(model.model_fields[keys_of(model)[key]].annotation))
    return model


def _models_in(annotation: Any) -> Iterator[type[Keys]]:
    if isinstance(annotation, type) and issubclass(annotation, Keys):
        yield annotation
    for inner in get_args(annotation):
        yield from _models_in(inner)


def _unknown(model: type[Keys], key: str, location: Location) -> str:
    kinds = [kind for kind, args in schema.ARGS.items() if key in keys_of(args) and kind != "script"]
    if model is schema.FileKeys and key in SECTIONS:
        return f"this section of the Intent File format is not read here. Use {SECTIONS[key]}, and remove it."
    if model is schema.FileKeys and key in keys_of(schema.ProcessKeys):
        return "it belongs to a process. List the process under `processes`."
    if key == "extraRoles":
        return f"it has no meaning in Django. Name one group, or a user by `assignee: {schema.AssigneeKeys.example}`."
    if kinds and model in (schema.StepKeys, schema.NotifyKeys):
        return "it belongs directly under the step's `args`. Move it there."
    if issubclass(model, schema.Args):
        if key in schema.FAILURE_KEYS:
            return "there is no call to fail in this kind of step. Move it to a `serviceTask`, or remove it."
        if kinds:
            return (
                f"it belongs to a step of kind {listed(kinds)}, and does nothing here. Remove it, or change the kind."
            )
        if key in keys_of(schema.NotifyKeys):
            return "it belongs inside the `notify` of a `serviceTask`. Move it there."
    elsewhere = " Apart from processes, an application is written in Django." if model is schema.FileKeys else ""
    return f"there is no such key.{location.suggest(key, keys_of(model)) or ' Remove it.'}{elsewhere}"
