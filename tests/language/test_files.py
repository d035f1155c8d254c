"""Files as people save them, files past the limits, and files that are not definitions at all."""

import json
import random
import re
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML

from flows.exceptions import DefinitionError
from flows.language import load, parse, read_file
from flows.language.graph import Defective
from tests.language.writing import EVERYTHING, definition, only_problem, step

PLAIN = definition()
DATA = json.dumps(YAML(typ="safe").load(EVERYTHING))


def outline(text):
    return [(p.name, p.description, [(s.name, list(s.edges())) for s in p.steps.values()]) for p in parse(text)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + EVERYTHING.replace("\n", "\r\n"),
        EVERYTHING.replace("\n", "\r"),
        EVERYTHING.replace("\n", "  \n"),
        EVERYTHING.replace("\n  ", "\n"),
        EVERYTHING.rstrip(),
        f"---\n{EVERYTHING}...\n",
        f"{EVERYTHING}---\n",
        DATA,
        json.dumps(json.loads(DATA), indent="\t"),
    ],
    ids=["windows", "cr", "spaces", "flush", "unended", "markers", "separator", "json", "tabbed json"],
)
def test_however_it_is_saved_it_means_the_same(text):
    assert outline(text) == outline(EVERYTHING)
    for process, expected in zip(parse(text), outline(EVERYTHING), strict=True):
        assert outline(process.source) == [expected]
        assert parse(process.source)[0].source == process.source


def test_a_source_holds_one_process_with_its_comments_and_forms():
    delivery, approval = (process.source for process in parse(EVERYTHING))
    assert delivery == EVERYTHING[EVERYTHING.index("processes:") : EVERYTHING.index("\n  # Has it")]
    assert approval == "processes:\n" + EVERYTHING[EVERYTHING.index("  # Has it") :]
    assert parse(EVERYTHING.replace("Has it", "Gets it\n  #").replace("[note]", "[total]"))[0].source == delivery
    assert parse("\ufeff# Mine\r\n" + PLAIN)[0].source == "# Mine\n" + PLAIN


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("# nothing\n", "empty"),
        ("- a", "not a list"),
        (PLAIN + "---\n" + PLAIN, "one YAML document"),
        (PLAIN + PLAIN.removeprefix("processes:\n"), "has this name"),
        (PLAIN + "processes: [1, {a: 1, a: 2}]", "twice"),
        (PLAIN.replace("    steps", "\tsteps"), "a tab"),
        ("name:\xa0shop\n" + PLAIN, "Line 1 has a no-break space"),
        (f"```yaml\n{PLAIN}```", "code fence"),
        (PLAIN + "name: a\0", "U+0000"),
        (PLAIN + "name: \ud800", "U+D800"),
        (PLAIN + r'name: "\0"', "NUL"),
        (PLAIN + r'name: "\ud800"', "lone surrogate"),
        (PLAIN + r'name: "\UFFFFFFFF"', "not valid YAML"),
        ("%YAML 1.9\n---\n" + PLAIN, "not valid YAML"),
        (PLAIN + "name: !!python/name:os.getcwd", "Tags"),
        ("a: &a [x, x]\nb: &b [*a, *a]\nc: [*b, *b]", "Anchors and aliases"),
        ("[" * 10_000, "nested more than 20"),
        ("- " * 10_000, "nested more than 20"),
        (PLAIN + "#" + "é" * 600_000, "1 MB"),
        (definition(*["a"] * 1001), "at most 1,000 steps"),
        (definition(step("a", f"delegate: noop, retry: {{ count: {'9' * 5000}, every: PT1S }}")), "whole number"),
    ],
    ids=lambda value: ascii(value[-20:]),
)
def test_a_bad_file_is_refused_with_its_cause(text, reason):
    assert reason in only_problem(text).message


def test_reading_a_file(tmp_path):
    path = tmp_path / "process.yaml"
    path.write_text(EVERYTHING, "utf-8-sig")
    assert read_file(path) == EVERYTHING
    for content, reason in (
        (EVERYTHING.encode("cp1252"), "line 5, column 19: The file is not UTF-8"),
        (EVERYTHING.encode("utf-16"), "not UTF-8"),
        (b"#" * (2**20 + 1), "1 MB"),
    ):
        path.write_bytes(content)
        with pytest.raises(DefinitionError, match=reason):
            read_file(path)


def assert_sound_or_refused(text):
    with suppress(DefinitionError):
        processes = parse(text)
        for process in processes:
            assert not any(isinstance(node, Defective) for node in process.steps.values()), text
            targets = {edge.target for node in process.steps.values() for edge in node.edges()}
            assert targets <= {None, *process.steps}, text
        return processes
    return []


PIECES = re.findall(r"\w+|\s+|.", EVERYTHING)
ODDITIES = [None, True, 0, -1, 2.5, "", " ", "end", "join", "{error}", "a.b", [], {}, [[]], [None], {"x": None}]


def mutated_text(chance):
    pieces = PIECES.copy()
    for _ in range(chance.randint(1, 2)):
        pieces[chance.randrange(len(pieces))] = chance.choice(["", *PIECES])
    return "".join(pieces)


def mutated_data(chance):
    data = json.loads(DATA)
    slots, pending = [], [data]
    for holder in pending:
        for key in holder if isinstance(holder, dict) else range(len(holder)):
            slots.append((holder, key))
            if isinstance(holder[key], dict | list):
                pending.append(holder[key])
    (holder, key), (other, other_key) = chance.sample(slots, 2)
    borrowed = json.loads(json.dumps(other[other_key]))
    if isinstance(holder, dict) and isinstance(other, dict) and chance.random() < 0.3:
        holder[other_key] = borrowed
    elif chance.random() < 0.2:
        del holder[key]
    else:
        holder[key] = chance.choice([borrowed, chance.choice(ODDITIES)])
    return json.dumps(data)


@pytest.mark.parametrize("mutated", [mutated_text, mutated_data])
def test_a_damaged_definition_gives_processes_or_a_refusal(mutated):
    for seed in range(100):
        for process in assert_sound_or_refused(mutated(random.Random(seed))):
            assert list(load(process.source).steps) == list(process.steps)


WORDS = "total status customer dueDate extra x action null true 1 -2.5 'a' '2030-01-01' PAID == != < >= && || ! ( ) ."


@settings(derandomize=True, deadline=None, database=None, max_examples=150)
@given(st.text() | st.lists(st.sampled_from(WORDS.split()), max_size=7).map(" ".join))
def test_any_text_gives_processes_or_a_refusal(text):
    assert_sound_or_refused(text)
    decision = step("a", f"if: {json.dumps(text)}, then: end", "decision")
    assert_sound_or_refused(definition(decision, head="record: Invoice\nvars: [{ name: x }]"))
