import re
from datetime import timedelta
from itertools import combinations, pairwise
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flows.admin.diagram import geometry
from flows.language.graph import Decision, DelegateCall, FailurePolicy, Process
from flows.models import ProcessInstance
from flows.registry import registry
from flows.testing import advance
from tests.admin import scenes
from tests.admin.pages import text, url
from tests.support import publish


def svg_of(response):
    return ElementTree.fromstring(re.search(r'<svg class="flows-diagram.*?</svg>', response.text, re.DOTALL)[0])


def steps_with(svg, style):
    return [g.get("data-step") for g in svg.iter("g") if g.get("data-step") and style in g.get("class")]


def test_an_instance_shows_its_path_and_its_step(shop, admin_client):
    scenes.mail_outage(shop, 1)
    response = admin_client.get(url("processinstance_change", ProcessInstance.objects.get().pk))
    assert steps_with(svg_of(response), "is-reached") == ["checkCustomer", "registerTax", "mailCustomer"]
    assert steps_with(svg_of(response), "is-stalled") == ["mailCustomer"]
    assert text(response).count("mailCustomer attempt failed") == 3


def test_an_error_route_is_drawn_apart(shop, admin_client):
    shop.down = {"tax"}
    scenes.invoices(1)
    advance(timedelta(minutes=45))
    instance = ProcessInstance.objects.get()
    svg = svg_of(admin_client.get(url("processinstance_change", instance.pk)))
    assert [g.find("text").text for g in svg.iter("g") if g.get("class") == "line is-error is-taken"] == ["onError"]
    straight = [shape.step.name for shape in geometry.of(instance.graph).shapes if shape.step and not shape.column]
    assert straight == ["checkCustomer", "registerTax", "mailCustomer", "markSent"]


@pytest.mark.parametrize("shape", ["chain", "branches"])
def test_a_thousand_steps_are_drawn(db, admin_client, shape):
    if shape == "chain":
        steps = [*(f"s{n}: delegate: noop, onError: last" for n in range(999)), "last: delegate: noop"]
    else:
        names = [f"s{n}" for n in range(999)]
        steps = [f"all parallel: branches: [{', '.join(names)}], next: end", *(f"{n}: delegate: noop" for n in names)]
    response = admin_client.get(url("processdefinition_change", publish(*steps).pk))
    assert len(steps_with(svg_of(response), "step")) == 1000
    assert len(response.content) < 1_500_000


def test_a_step_whose_delegate_is_gone_is_still_drawn(shop, admin_client):
    scenes.mail_outage(shop, 1)
    del registry.delegates["register_tax"]
    registry.revision += 1
    response = admin_client.get(url("processinstance_change", ProcessInstance.objects.get().pk))
    assert len(steps_with(svg_of(response), "step")) == 7 and 'href="#flows-broken"' in response.text


@st.composite
def tangles(draw):
    names = [f"s{n}" for n in range(draw(st.integers(1, 12)))]
    routes = st.sampled_from([*names, None])
    steps = {}
    for name in names:
        common = {"name": name, "line": 1, "next": draw(routes)}
        if draw(st.booleans()):
            steps[name] = Decision(condition=type("Condition", (), {"text": "x"}), then=draw(routes), **common)
        else:
            catch = draw(st.dictionaries(st.sampled_from("abc"), routes))
            failure = FailurePolicy(handled=draw(st.booleans()), on_error=draw(routes), catch=catch)
            steps[name] = DelegateCall(delegate="noop", failure=failure, **common)
    return Process(name="Tangle", source="", steps=steps)


def overlaps(shape, left, top, right, bottom):
    return left < shape.x + shape.width and shape.x < right and top < shape.y + shape.height and shape.y < bottom


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(tangles())
def test_nothing_overlaps_and_no_line_crosses_a_shape(process):
    layout = geometry.of(process)
    for one, other in combinations(layout.shapes, 2):
        assert not overlaps(one, other.x, other.y, other.x + other.width, other.y + other.height)
    for line in (line for shape in layout.shapes for line in shape.lines):
        points = [(int(x), int(y)) for x, y in re.findall(r"(-?\d+) (-?\d+)", line.path)]
        assert all(0 <= x <= layout.width and 0 <= y <= layout.height for x, y in points)
        for (x1, y1), (x2, y2) in pairwise(points):
            box = min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)
            assert not any(overlaps(shape, *box) for shape in layout.shapes)
