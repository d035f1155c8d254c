import pytest

from errorcodes import Code
from flows.models import ProcessDefinition
from tests.api.calls import ROOT, checked

SOURCE = """\
processes:
  - name: Flow
    description: Größe
    steps:
      - {name: work, kind: serviceTask, args: {delegate: noop}}
"""


def test_publishing_makes_a_version_for_each_change(api):
    for source, version in [(SOURCE, 1), (SOURCE, 1), (SOURCE.replace("work", "toil"), 2)]:
        (published,) = api.send("definitions/", {"source": source}, 201)["results"]
        assert (published["name"], published["version"], published["published_by"]) == ("Flow", version, "operator")

    assert [row["version"] for row in api.read("definitions/")["results"]] == [2]
    versions = api.read("definitions/Flow/versions/")["results"]
    assert [(row["version"], row["current"], row["enabled"]) for row in versions] == [
        (2, True, True),
        (1, False, False),
    ]
    assert "toil" in api.read("definitions/Flow/")["source"]
    assert "work" in api.read("definitions/Flow/versions/1/")["source"]
    assert api.read("definitions/Flow/versions/3/", 404)["code"] == Code.NOT_FOUND


def test_a_file_is_taken_as_windows_saves_it(api):
    saved = SOURCE.replace("\n", "\r\n").encode("utf-8-sig")
    (published,) = checked(api.post(ROOT + "definitions/", saved, content_type="application/yaml"), 201)["results"]
    assert published["description"] == "Größe"

    refused = checked(api.post(ROOT + "definitions/", SOURCE.encode("latin-1"), content_type="application/yaml"), 400)
    assert "UTF-8" in refused["message"]


def test_validating_stores_nothing(api):
    assert api.send("definitions/validate/", {"source": SOURCE})["results"] == [
        {"name": "Flow", "steps": ["work"], "unguarded_steps": ["work"]}
    ]
    assert not ProcessDefinition.objects.exists()


@pytest.mark.parametrize("address", ["definitions/", "definitions/validate/"])
def test_an_invalid_definition_lists_its_problems(api, address):
    source = SOURCE.replace("noop", "nope").replace("description", "descripton")
    refusal = api.send(address, {"source": source}, 400)
    assert refusal["code"] == Code.INVALID_DEFINITION
    assert [problem["line"] for problem in refusal["details"]] == [3, 5]


@pytest.mark.parametrize("source", ["", "\0", "#" * 1_100_000], ids=["empty", "NUL", "too large"])
def test_text_that_is_no_definition(api, source):
    assert api.send("definitions/", {"source": source}, 400)["code"] == Code.INVALID_DEFINITION


@pytest.mark.parametrize("name", ["validate", "schema.json", "billing/monthly", "Überweisung 2"])
def test_any_name_has_an_address(api, name):
    api.send("definitions/", {"source": SOURCE.replace("Flow", name)}, 201)
    assert api.read(f"definitions/{name}/")["name"] == name
    assert api.read(f"definitions/{name}/versions/1/")["name"] == name


def test_a_process_that_is_off_starts_nothing(api):
    api.send("definitions/", {"source": SOURCE}, 201)
    assert api.send("definitions/Flow/switch/", {"enabled": False})["enabled"] is False
    assert api.send("instances/", {"process": "Flow"}, 409)["code"] == Code.WRONG_STATE
    api.send("definitions/Flow/switch/", {}, 400)
    assert api.send("definitions/Flow/switch/", {"enabled": True})["enabled"] is True
    api.send("instances/", {"process": "Flow"}, 201)


def test_the_json_schema(api):
    assert "processes" in api.read("definitions/schema.json")["properties"]
