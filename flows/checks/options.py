"""Checks the FLOWS setting for unknown keys and bad values, at any depth."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import timedelta
from difflib import get_close_matches
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.checks import CheckMessage, Error
from django.utils.module_loading import import_string

from flows import conf
from flows.db.pool import LEAST_SIZE

#: A rule takes a setting's name and its value, and yields what is wrong with the value.
Rule = Callable[[str, Any], Iterable[CheckMessage]]

_CENTURY = 100 * 365 * 86400
_DURATION = 'ISO 8601 text such as "PT30S" or "P7D", or a timedelta, of a century at most'


def mistakes() -> Iterable[CheckMessage]:
    return _keyed(RULES)("FLOWS", getattr(settings, "FLOWS", {}))


def _bad(where: str, value: Any, hint: str) -> CheckMessage:
    return Error(f"{where} cannot be {value!r}.", hint=hint, id="flows.E009")


def _must_be(wanted: str, holds: Callable[[Any], object]) -> Rule:
    def rule(where: str, value: Any) -> Iterator[CheckMessage]:
        try:
            is_good = holds(value)
        except (ValueError, ArithmeticError):
            is_good = False
        if not is_good:
            yield _bad(where, value, f"Give {wanted}.")

    return rule


def _keyed(rules: Mapping[str, Rule]) -> Rule:
    def rule(where: str, given: Any) -> Iterator[CheckMessage]:
        if not isinstance(given, dict):
            yield _bad(where, given, f"Give a dict with any of the keys {', '.join(rules)}.")
            return
        by_lower_case = {key.lower(): key for key in rules}
        for key, value in given.items():
            if key in rules:
                yield from rules[key](f'{where}["{key}"]', value)
                continue
            near = get_close_matches(str(key).lower(), by_lower_case, n=1)
            hint = f'Did you mean "{by_lower_case[near[0]]}"?' if near else f"Its keys are {', '.join(rules)}."
            yield Error(f"{where} has no key {key!r}.", hint=hint, id="flows.E008")

    return rule


def _is_duration(value: Any, least: float) -> bool:
    return isinstance(value, str | timedelta) and least <= conf.seconds(value) <= _CENTURY


def _count(least: int) -> Rule:
    return _must_be(f"a whole number, {least} or more", lambda value: type(value) is int and value >= least)


def _is_site_address(value: Any) -> bool:
    if not isinstance(value, str) or not value.isprintable() or any(mark in value for mark in " ?#"):
        return False
    parts = urlsplit(value)
    return not value or (parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0)


def _config(where: str, names: Any) -> Iterator[CheckMessage]:
    if not isinstance(names, list | tuple | set | frozenset) or not all(isinstance(name, str) for name in names):
        yield _bad(where, names, 'Give a list of the names of settings, such as ["BILLING_ADDRESS"].')
        return
    for name in names:
        if not (name.isupper() and hasattr(settings, name)):
            near = get_close_matches(name.upper(), dir(settings), n=1, cutoff=0.8)
            hint = f'Did you mean "{near[0]}"?' if near else "Add that setting, or take its name out of the list."
            yield Error(f"{where} names {name!r}, which is not a setting.", hint=hint, id="flows.E009")


def _breakers(where: str, breakers: Any) -> Iterator[CheckMessage]:
    if not isinstance(breakers, dict) or not all(isinstance(name, str) for name in breakers):
        yield _bad(where, breakers, 'Give a dict by breaker name, such as {"mail": {"failures": 10}}.')
        return
    for name, given in breakers.items():
        yield from _keyed(BREAKER_RULES)(f'{where}["{name}"]', given)


def _limits(where: str, limits: Any) -> Iterator[CheckMessage]:
    if not isinstance(limits, dict) or not all(isinstance(name, str) and name.isprintable() for name in limits):
        yield _bad(where, limits, 'Give a dict by limit name, such as {"psp": {"rate": 5, "per": "PT1S"}}.')
        return
    for name, given in limits.items():
        place = f'{where}["{name}"]'
        if problems := list(_keyed(LIMIT_RULES)(place, given)):
            yield from problems
        elif "rate" not in given and "per" in given:
            yield _bad(place, given, '"per" is the period of a rate. Add a "rate", or remove it.')
        elif not given:
            yield _bad(place, given, 'Give a "rate", an "atOnce", or both.')


def _cluster(place: str, name: Any) -> Iterator[CheckMessage]:
    options = getattr(settings, "Q_CLUSTER", None)
    known = [conf.main_cluster(), *options.get("ALT_CLUSTERS", ())] if isinstance(options, dict) else []
    if name not in (None, "", *known):
        names = f"the name of a cluster in Q_CLUSTER ({', '.join(known) or 'it has none'})"
        yield _bad(place, name, f"Give {names}, or None to run flows with `manage.py flows work`.")


def _call_contexts(place: str, contexts: Any) -> Iterator[CheckMessage]:
    wanted = "Give a list of dotted paths, each of a function or class that takes the step and gives a context manager."
    if not isinstance(contexts, list | tuple):
        yield _bad(place, contexts, wanted)
        return
    for given in contexts:
        try:
            context = import_string(given) if isinstance(given, str) else given
            inspect.signature(context).bind("step")
        except Exception as error:
            yield _bad(place, given, f"{wanted} This one does not: {error}")


def _permission_class(where: str, path: Any) -> Iterator[CheckMessage]:
    wanted = "Give the dotted path of a REST framework permission class."
    try:
        if not isinstance(path, str) or not hasattr(import_string(path)(), "has_permission"):
            yield _bad(where, path, wanted)
    except Exception as error:
        yield _bad(where, path, f"{wanted} Loading this one failed: {error}")


_positive = _must_be(f"a duration above zero: {_DURATION}", lambda value: _is_duration(value, 1e-6))
_zero_or_more = _must_be(f"a duration: {_DURATION}", lambda value: _is_duration(value, 0))

BREAKER_RULES: Mapping[str, Rule] = {
    "failures": _count(1),
    "probeAfter": _positive,
    "maxProbeAfter": _positive,
    "releaseOver": _zero_or_more,
    "giveUpAfter": _positive,
}
LIMIT_RULES: Mapping[str, Rule] = {"rate": _count(1), "per": _positive, "atOnce": _count(1)}
RULES: Mapping[str, Rule] = {
    "CLUSTER": _cluster,
    "CONCURRENCY": _count(1),
    "CONNECTIONS": _count(LEAST_SIZE),
    "CALL_CONTEXT": _call_contexts,
    "TIME_LIMIT": _positive,
    "DEFAULT_RETRY": _keyed({"count": _count(0), "every": _positive}),
    "CONFIG": _config,
    "APP_URL": _must_be('the absolute address of the site, such as "https://example.com"', _is_site_address),
    "BREAKERS": _breakers,
    "LIMITS": _limits,
    "STEP_LIMIT": _count(1),
    "KEEP": _must_be(f"None, or a duration: {_DURATION}", lambda value: value is None or _is_duration(value, 0)),
    "MESSAGE_KEEP": _must_be(
        f"None, or a duration above zero: {_DURATION}", lambda value: value is None or _is_duration(value, 1e-6)
    ),
    "LEASE": _positive,
    "OVERDUE_AFTER": _positive,
    "PERMISSION_CLASS": _permission_class,
    "LONG_POLL_LIMIT": _zero_or_more,
}
