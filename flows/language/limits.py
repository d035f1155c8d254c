"""Compiles a call's `limit`."""

from __future__ import annotations

from flows import conf
from flows.language import graph
from flows.language.context import Context
from flows.language.problems import Location, shown, tolerant
from flows.language.schema import LimitKeys
from flows.language.waits import find_key


@tolerant
def build_limit(keys: LimitKeys, context: Context, location: Location) -> graph.Limit:
    given = conf.setting("LIMITS")
    names = [name for name in given if isinstance(name, str)] if isinstance(given, dict) else []
    if keys.name not in names:
        location.refuse_new(
            f'there is no limit {shown(keys.name)} in FLOWS["LIMITS"].'
            + (location.suggest(keys.name, names) or " Add it there.")
        )
    key = find_key(keys.key.strip(), context, location.at("key")) if keys.key else None
    return graph.Limit(name=keys.name, key=key)
