"""The settings that the engine needs at every step, read once for each batch."""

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
    #: Whether a lease must outlast its call. On SQLite it must: no renewal can write while a call has the write lock.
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
        """Return the seconds that the lease lasts for a call with this time limit."""
        return self.lease + time_limit * self.lease_covers_call
