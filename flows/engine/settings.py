"""The settings that every token asks for, read once for a batch."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.utils.module_loading import import_string

from flows import conf
from flows.language.durations import Duration
from flows.language.graph import Retry


@dataclass(frozen=True, kw_only=True)
class Settings:
    step_limit: int
    time_limit: float
    default_retry: Retry
    lease: float

    @classmethod
    def read(cls) -> Settings:
        retry = conf.DEFAULTS["DEFAULT_RETRY"] | conf.setting("DEFAULT_RETRY")
        every = Duration(text=str(retry["every"]), seconds=conf.seconds(retry["every"]))
        return cls(
            step_limit=conf.setting("STEP_LIMIT"),
            time_limit=conf.seconds(conf.setting("TIME_LIMIT")),
            default_retry=Retry(count=retry["count"], every=every),
            lease=conf.seconds(conf.setting("LEASE")),
        )

    @property
    def call_contexts(self) -> tuple[Callable[..., Any], ...]:
        return tuple(import_string(each) if isinstance(each, str) else each for each in conf.setting("CALL_CONTEXT"))
