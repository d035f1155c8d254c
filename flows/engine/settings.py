"""The settings that every token asks for, read once for a batch."""

from __future__ import annotations

from dataclasses import dataclass

from flows import conf
from flows.db import write_lock
from flows.language.durations import Duration
from flows.language.graph import Retry


@dataclass(frozen=True, kw_only=True)
class Settings:
    step_limit: int
    time_limit: float
    default_retry: Retry
    lease: float
    #: A call that holds SQLite's write lock keeps every renewal out.
    lease_covers_call: bool

    @classmethod
    def read(cls) -> Settings:
        retry = conf.DEFAULTS["DEFAULT_RETRY"] | conf.setting("DEFAULT_RETRY")
        every = Duration(text=str(retry["every"]), seconds=conf.seconds(retry["every"]))
        return cls(
            step_limit=conf.setting("STEP_LIMIT"),
            time_limit=conf.seconds(conf.setting("TIME_LIMIT")),
            default_retry=Retry(count=retry["count"], every=every),
            lease=conf.seconds(conf.setting("LEASE")),
            lease_covers_call=write_lock.is_single(),
        )

    def lease_for(self, time_limit: float) -> float:
        return self.lease + time_limit * self.lease_covers_call
