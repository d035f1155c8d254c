"""Compiles user tasks."""

from __future__ import annotations

from typing import Any

from django.contrib.auth import get_user_model

from flows.language import graph
from flows.language.context import Context
from flows.language.members import find_date, find_path, label, points_at
from flows.language.outline import Draft
from flows.language.problems import Location, listed, needed, shown, tolerant
from flows.language.schema import SETTER_SHAPES, UserTaskArgs
from flows.language.setters import build_setter, refuse_stray_value


def build_task(draft: Draft, context: Context, common: dict[str, Any]) -> graph.Node:
    keys: UserTaskArgs = draft.args.keys
    at = draft.args.location.at
    refuse_stray_value(draft)
    actions = context.forms.actions(draft) or []
    following = context.drafts.get(draft.route("next") or "")
    is_routed = any(edge.outlet == "next" for edge in draft.edges)
    if len(actions) > 1 and is_routed and not (following and following.kind in ("decision", None)):
        at("form").refuse(
            f"it offers {listed(actions)}, so a decision must follow, or every action would do the same. "
            "Make the next step a `decision` on `action`."
        )
    path = keys.assignee.path if keys.assignee else None
    return graph.HumanTask(
        **common,
        assignee=_user_path(path, context, at("assignee", "path")) if path else None,
        form=_form(keys.form, context, at("form")) if keys.form else None,
        setter=build_setter(draft, context) if draft.args.among(SETTER_SHAPES) else None,
        timeout=graph.Timer(after=keys.timeout.after, then=draft.route("timeout")) if keys.timeout else None,
        expire=_expiry(keys.expire.until, draft, context) if keys.expire else None,
        separate_from=_separate_from(draft, actions, context),
        group=needed(keys.assignee).fallback,
    )


@tolerant
def _user_path(text: str, context: Context, location: Location) -> graph.Path:
    path = find_path(context.need_record(location).model, text, location)
    if not points_at(path[-1], get_user_model()):
        raise location.refuse(f"{label(path[-1])} is not a user. End the path at a foreign key to the user model.")
    return path


@tolerant
def _form(name: str, context: Context, location: Location) -> graph.Form:
    form = context.forms.find(name, location)
    if form.keys.editable:
        context.need_live_record(location)
    elif form.keys.fields or form.keys.for_entity:
        context.need_record(location)
    return context.forms.bind(form, context.record)


@tolerant
def _expiry(until: str, draft: Draft, context: Context) -> graph.Timer:
    location = draft.args.location.at("expire", "until")
    return graph.Timer(
        until=find_date(context.need_record(location).model, until, location), then=draft.route("expire")
    )


def _separate_from(draft: Draft, actions: list[str], context: Context) -> frozenset[str]:
    names = draft.args.keys.separate_from
    if names is None:
        approves = any(action.casefold() == "approve" for action in actions)
        return frozenset(context.tasks.keys() - {draft.name} if approves else ())
    for index, name in enumerate(names):
        if name not in context.tasks and not (name in context.drafts and context.drafts[name].kind is None):
            location = draft.args.location.at("separateFrom", index)
            location.refuse(f"{shown(name)} is not a user task of this process.{location.suggest(name, context.tasks)}")
    return frozenset(names)
