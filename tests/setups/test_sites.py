"""Sites whose settings differ from the start. Each runs its cases in a process of its own."""

from tests.setups.programs import run_cases


def test_a_custom_user_model_and_a_registered_child_of_a_registered_parent():
    run_cases("staff")


def test_routers_with_flows_on_a_second_database_and_a_lagging_replica():
    run_cases("routed")


def test_a_test_database_that_is_made_without_migrations():
    run_cases("unmigrated")
