"""Holds the engine to its layout: one place for each thing that is easy to scatter."""

import re
from pathlib import Path

import pytest

from flows import state
from flows.engine.steps.handlers import HANDLERS
from flows.language import graph
from flows.models import Token
from flows.state import TokenState

PACKAGE = Path(__file__).parents[1] / "flows"


def kinds(root=graph.Node):
    return [
        each for kind in root.__subclasses__() for each in (kind, *kinds(kind)) if each.__module__ == graph.__name__
    ]


def files_with(pattern):
    found = (path for path in PACKAGE.rglob("*.py") if re.search(pattern, path.read_text("utf-8")))
    return {path.relative_to(PACKAGE).as_posix() for path in found if "migrations" not in path.parts}


def test_only_one_module_changes_a_tokens_state():
    assert files_with(r"token\.state(, [\w.]+)* = |flows_token SET state|update\(state=(Token|_S)") == {"state.py"}


def test_a_move_that_the_table_does_not_list_is_refused():
    token = Token(state=TokenState.STALLED)
    with pytest.raises(state.IllegalTransition, match="from stalled to running"):
        state.move(token, TokenState.RUNNING, due=None, now=0)
    assert token.state == TokenState.STALLED


def test_every_kind_of_step_has_a_handler():
    assert set(HANDLERS) == set(kinds()) - {graph.Call, graph.Wait}


def test_no_code_outside_the_language_tests_a_steps_class():
    names = "|".join(kind.__name__ for kind in kinds())
    assert not {path for path in files_with(rf"isinstance\(.*\b({names})\b") if not path.startswith("language/")}


def test_a_new_kind_of_step_that_branches_is_known_by_its_edges():
    class Race(graph.Node):
        def edges(self):
            yield graph.Edge("branch", "other")

    assert graph.Process(name="P", source="", steps={"race": Race(name="race", line=1)}).has_several_tokens


def test_only_the_database_package_and_its_checks_tell_databases_apart():
    assert not {path for path in files_with(r"\.vendor\b|sqlstate") if not path.startswith(("db/", "checks/"))}


def test_only_the_apis_and_the_exceptions_know_http_statuses():
    assert not {
        path for path in files_with("http_status") if not path.startswith(("api/", "camunda/", "exceptions.py"))
    }
