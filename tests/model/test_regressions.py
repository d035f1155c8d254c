"""The shortest forms of disagreements that random play has found."""

from datetime import timedelta

import flows
from flows.testing import advance, failing, path_of
from tests.support import publish


def test_rerun_finds_a_failed_step_that_a_migration_has_renamed(invoice):
    publish("send: delegate: noop, onError: rest, next: end", "rest wait: after: PT1H")
    instance = flows.start("Flow", invoice)
    with failing("send"):
        advance()
    publish("deliver: delegate: noop, onError: rest, next: end", "rest wait: after: PT1H")
    flows.migrate(instance, steps={"send": "deliver"})
    advance(timedelta(hours=2))
    flows.rerun(instance)
    advance()
    assert path_of(instance) == ["send", "rest", "deliver"]
