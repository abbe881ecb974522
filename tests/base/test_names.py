"""A name in the package means one thing, so that a search for it finds that thing."""

import ast
from collections import Counter, defaultdict
from pathlib import Path

import symgrad

FILES = sorted(Path(symgrad.__file__).parent.rglob("*.py"))


def types_in(path):
    """Each class and type alias at the top of a file, with its definition."""
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        match node:
            case ast.ClassDef(name):
                yield name.lstrip("_"), f"the class in {path}"
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                name = name.lstrip("_")
                # A command's option is named after its flag, and a type variable has no meaning of its own.
                if name[:1].isupper() and not name.isupper():
                    definition = ast.unparse(value)
                    if not definition.startswith(("Annotated[", "TypeVar(")):
                        yield name, definition


def test_no_name_of_a_class_or_type_has_two_meanings():
    meanings = defaultdict(set)
    for path in FILES:
        for name, definition in types_in(path):
            meanings[name].add(definition)
    assert {"Quantity", "Point"} <= meanings.keys()
    assert {name: found for name, found in meanings.items() if len(found) > 1} == {}


def test_no_file_name_stands_three_times():
    counts = Counter(path.name for path in FILES)
    assert {name for name, count in counts.items() if count >= 3} == {"__init__.py"}
