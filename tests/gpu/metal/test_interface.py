"""Our declarations against metal-cpp, the headers in which Apple publishes Metal's interface.

Apple's mlx-metal wheel carries them. `make test-gpu` unpacks it in the environment's folder `apple`.
"""

import re
import sys
from pathlib import Path

import cffi
import pytest

from fandhe.backends.metal import objc
from tests.gpu.metal import framework, objects

FOLDER = Path(sys.prefix, "apple/mlx/include/metal_cpp")
MESSAGES = [(owner, *message) for owner, messages in objc.MESSAGES.items() for message in messages.items()]
# metal-cpp has these as templates, which return the type of the receiver or of the member.
TEMPLATES = {"Referencing": "Object", "_Class*": "NS::Object*", "_Object*": "NS::Object*"}


@pytest.fixture(scope="module")
def headers(pytestconfig):
    if pytestconfig.getoption("device") and not FOLDER.is_dir():
        pytest.skip("a run on hardware does not need Apple's headers")
    assert FOLDER.is_dir(), f"{FOLDER} is missing: run make test-gpu"
    paths = [*FOLDER.glob("Foundation/*.hpp"), *FOLDER.glob("Metal/*.hpp")]
    return "\n".join(path.read_text(encoding="utf-8") for path in paths)


@pytest.fixture(scope="module")
def published(headers):
    """For each class and selector, the C++ types of its result and arguments."""
    selectors = dict(re.findall(r'_PRIVATE_DEF_SEL\((\w+),\s*"([\w:]+)"', headers))
    definition = (
        r"_INLINE [^\n(]*?\b(NS|MTL)::(\w+)(?:<[^>]*>)?::\w+\(([^\n]*)\)[ const]*\n\{\n"
        r"[^\n]*sendMessage(?:Safe)?<([^\n]*?)>\([^\n]*_PRIVATE_SEL\((\w+)\)([^\n]*)\);"
    )
    found = {}
    for space, owner, parameters, result, symbol, passed in re.findall(definition, headers):
        types = {name: kind for kind, name in re.findall(r"\s*([^,]+) (\w+)(?:,|$)", parameters)}
        arguments = [types.get(name) for name in passed.split(", ")[1:]]
        found[space + TEMPLATES.get(owner, owner), selectors.get(symbol)] = [result, *arguments]
    return found


def in_c(kind, headers):
    """A type of metal-cpp, as Objective-C spells it."""
    kind = re.sub(r"\b(NS|MTL)::|\bclass ", "", TEMPLATES.get(kind, kind))
    if kind.endswith("*"):
        bare = kind.removeprefix("const ").rstrip("*")
        is_object = re.search(rf"^class {bare} :", headers, re.MULTILINE)
        return "id" + " *" * (kind.count("*") - 1) if is_object else kind.replace("*", " *")
    if kind in ("Integer", "UInteger", "Size"):
        return "MTLSize" if kind == "Size" else f"NS{kind}"
    alias = re.search(rf"_(?:ENUM|OPTIONS)\(([\w:]+), {kind}\)|using {kind} = (\w+);", headers)
    return in_c(alias[1] or alias[2], headers) if alias else kind


@pytest.mark.parametrize(("owner", "selector", "types"), MESSAGES, ids=[message[1] for message in MESSAGES])
def test_selector_and_types(headers, published, owner, selector, types):
    assert tuple(in_c(kind, headers) for kind in published[owner, selector]) == types


@pytest.mark.parametrize("name", objc.CONSTANTS)
def test_constant(headers, name):
    found = re.search(rf"^\s+{re.sub('^(NS|MTL)', '', name)} = (\d+)(?: << (\d+))?,", headers, re.MULTILINE)
    assert objc.CONSTANTS[name] == int(found[1]) << int(found[2] or 0)


def test_functions_and_structs(headers):
    assert re.search(r'extern "C" NS::Array\*\s+MTLCopyAllDevices\(\);', headers)
    assert all(f"{name}(" in headers for name in ("objc_lookUpClass", "sel_registerName"))
    assert "using Integer = std::intptr_t;" in headers and "using UInteger = std::uintptr_t;" in headers
    ffi = cffi.FFI()
    ffi.cdef(objc.DECLARATIONS)
    assert ffi.sizeof("NSInteger") == ffi.sizeof("NSUInteger") == ffi.sizeof("void *")
    theirs = re.findall(r"([\w:]+) (\w+);", re.search(r"struct Size\n\{(.*?)\n\}", headers, re.DOTALL)[1])
    ours = [(field.type, name) for name, field in ffi.typeof("MTLSize").fields]
    assert ours == [(ffi.typeof(in_c(kind, headers)), name) for kind, name in theirs]


def test_the_stand_in_enforces_the_published_rule_of_ownership(headers):
    rule = re.search(r"You own any object returned by methods .*", (FOLDER / "README.md").read_text())[0]
    assert re.findall(r"`([a-z]\w+)`", rule.partition(". The")[0]) == list(objects.OWNING)


def test_the_stand_in_answers_what_we_send_and_no_more():
    classes = [each for module in (objects, framework) for each in vars(module).values()]
    answered = {selector for each in classes for selector in getattr(each, "messages", ())}
    assert answered == {selector for _, selector, _ in MESSAGES}
