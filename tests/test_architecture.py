"""Rules of the design that import-linter cannot see."""

import ast
from collections import Counter
from pathlib import Path

import pytest

import filler_dist
from filler_dist.layouts.arrange import LAYOUTS
from filler_dist.methods import METHODS

PACKAGE = Path(filler_dist.__file__).parent
GRID_NAMES = {"GridLayout", "TILES"}


def nodes(but=None):
    for path in PACKAGE.rglob("*.py"):
        if (name := path.relative_to(PACKAGE)).parts[0] != but:
            yield from ((name, node) for node in ast.walk(ast.parse(path.read_text("utf-8"))))


def compares_a_method(node):
    if not isinstance(node, ast.Compare | ast.MatchValue):
        return False
    return any(
        (isinstance(part, ast.Constant) and part.value in METHODS)
        or (isinstance(part, ast.Attribute) and part.attr == "method")
        or (isinstance(part, ast.Name) and part.id == "MEAN")
        for part in ast.walk(node)
    )


def asks_for_a_cube(node):
    if isinstance(node, ast.If | ast.IfExp | ast.Assert):
        tests = [node.test]
    elif isinstance(node, ast.BoolOp):
        tests = node.values
    elif isinstance(node, ast.Compare):
        tests = [node.left, *node.comparators]
    elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("isinstance", "hasattr", "bool"):
        tests = node.args
    else:
        return False
    kinds = {"cube", *(layout.kind for layout in LAYOUTS)} - {"rows"}
    return any(
        getattr(test, "attr", None) == "cube"
        or getattr(test, "id", None) in GRID_NAMES
        or (isinstance(test, ast.Constant) and test.value in kinds)
        for test in (getattr(test, "operand", test) for test in tests)
    )


@pytest.mark.parametrize(
    ("breaks_the_rule", "home", "examples"),
    [
        (compares_a_method, "methods", ['x == "mean"', "fit.method in known", "x != MEAN.name"]),
        (asks_for_a_cube, "layouts", ["1 if not x.cube else 2", "isinstance(x, GridLayout)"]),
    ],
)
def test_only_its_own_folder_asks(breaks_the_rule, home, examples):
    assert all(any(map(breaks_the_rule, ast.walk(ast.parse(text)))) for text in examples)
    assert [f"{name}:{x.lineno}" for name, x in nodes(but=home) if breaks_the_rule(x)] == []


def test_a_class_name_has_one_meaning():
    names = Counter(node.name for _, node in nodes() if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
