"""FLOWS["LIMITS"], and the names of allowances. A limit has one allowance, or one for each value of a step's key."""

from __future__ import annotations

from typing import NamedTuple

from flows import conf
from flows.models.graphs import digest_of


class Rule(NamedTuple):
    #: The most calls in any `per` seconds, and the most at once. None for no such bound.
    rate: int | None
    per: float
    at_once: int | None


def named(name: str) -> Rule | None:
    given = conf.setting("LIMITS").get(name)
    if given is None:
        return None
    return Rule(given.get("rate"), conf.seconds(given.get("per", "PT1S")), given.get("atOnce"))


def of(allowance: str) -> Rule | None:
    return named(limit_of(allowance))


def per(allowance: str) -> float:
    """How long a call counts against the allowance's rate. 0 if it has none."""
    rule = of(allowance)
    return rule.per if rule and rule.rate else 0


def allowance_of(limit: str, key: object = None) -> str:
    """The key is a digest, since its value may be long or private. Empty values share the limit's own allowance."""
    return limit if key is None or key == "" else f"{limit}\t{digest_of(ascii(str(key)))}"


def limit_of(allowance: str) -> str:
    return allowance.partition("\t")[0]
