"""Compiles a condition to a closure over a Scope."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from lark import Lark, Token, Tree, UnexpectedInput

from flows.language import maximums
from flows.language.graph import Condition, Path, Scope
from flows.language.operands import Binder, Vocabulary
from flows.language.problems import Location, needed, shown, tolerant

Test = Callable[[Scope], bool]

GRAMMAR = r"""
?any: all ("||" all)*
?all: term ("&&" term)*
?term: "!" negated -> negation | "(" any ")" | flag | comparison
?negated: "!" negated -> negation | "(" any ")" | flag
flag: _operand
comparison: _operand SIGN _operand
_operand: NUMBER | QUOTED | WORD
SIGN.2: "==" | "!=" | "<=" | ">=" | "<" | ">"
NUMBER: /-?[0-9]+(\.[0-9]+)?/
QUOTED: /'(\\.|[^'\\])*'|"(\\.|[^"\\])*"/
WORD: /[^\W\d]\w*(\.\w+)*/
%ignore /\s+/
"""


@cache
def _parser() -> Lark:
    return Lark(GRAMMAR, start="any", parser="lalr", lexer="basic")


@tolerant
def compile_condition(texts: Sequence[str], vocabulary: Vocabulary, location: Location) -> Condition:
    """A condition that holds when all of `texts` do."""
    paths: list[Path] = []
    tests = [_compile(text, Binder(vocabulary, location.at(index), paths)) for index, text in enumerate(texts)]
    text = texts[0].strip() if len(texts) == 1 else " && ".join(f"({text.strip()})" for text in texts)
    return Condition(text=text, holds=_joined(all, tests), paths=tuple(paths))


@tolerant
def _compile(text: str, binder: Binder) -> Test:
    if len(text) > maximums.CONDITION_LENGTH:
        raise binder.location.refuse(
            f"a condition has at most {maximums.CONDITION_LENGTH:,} characters. Work this one out in a delegate."
        )
    try:
        tree = _parser().parse(text)
    except UnexpectedInput as error:
        ended = getattr(getattr(error, "token", None), "type", "") == "$END"
        fault = "ends too soon" if ended else f"cannot be read from {shown(text[error.pos_in_stream :])} on"
        raise binder.location.refuse(
            f"the condition {shown(text)} {fault}. Compare with == != < <= > >=, join with && and ||, "
            "negate with !(...), and put text in straight quotes."
        ) from None
    if _depth(tree) > maximums.CONDITION_NESTING:
        raise binder.location.refuse(f"a condition nests at most {maximums.CONDITION_NESTING} deep. Simplify it.")
    return needed(_test(tree, binder))


def _depth(tree: Tree[Token]) -> int:
    depth, level = 0, [tree]
    while level:
        depth, level = depth + 1, [child for node in level for child in node.children if isinstance(child, Tree)]
    return depth


@tolerant
def _test(tree: Any, binder: Binder) -> Test:
    if tree.data == "comparison":
        return binder.comparison(*tree.children)
    if tree.data == "flag":
        return binder.flag(*tree.children)
    tests = [_test(child, binder) for child in tree.children]
    if tree.data == "negation":
        negated = needed(tests[0])
        return lambda scope: not negated(scope)
    return _joined(any if tree.data == "any" else all, tests)


def _joined(quantifier: Callable[[Any], bool], parts: Sequence[Test | None]) -> Test:
    tests = [needed(part) for part in parts]
    return tests[0] if len(tests) == 1 else lambda scope: quantifier(test(scope) for test in tests)
