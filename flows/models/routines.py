"""The path under which the first migration imports `Routine`."""

from flows.db.routines import Routine

__all__ = ["Routine"]
