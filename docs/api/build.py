"""Writes the API reference, a page for each namespace, from the docstrings. `make docs` runs it."""

import importlib
import inspect
import re
from pathlib import Path

import fandhe.scipy

HERE = Path(__file__).parent
NESTED = ("sparse.linalg", "spatial.distance")
SCIPY = sorted(
    [*fandhe.scipy.__all__, *(name for name in NESTED if name.split(".")[0] in fandhe.scipy.__all__)]
)
NAMESPACES = [
    *("numpy", "numpy.linalg", "numpy.fft", "numpy.special", "numpy.emath", "numpy.polynomial"),
    *("scipy", *(f"scipy.{name}" for name in SCIPY)),
    *("adapt", "lax", "nn", "nn.initializers", "optim", "optim.contrib", "optim.tree_utils"),
    *("config", "debug", "random", "tree", "distributed", "errors"),
    *("image", "experimental", "experimental.ode", "test_util"),
]
NOTE = "Written from the docstrings by `make docs`."


def prose(thing):
    """Its docstring as Markdown, with the examples fenced."""
    text = inspect.cleandoc(thing.__doc__ or "")
    # A dataclass with no docstring is given its signature as one.
    text = "" if text.startswith(f"{getattr(thing, '__name__', None)}(") else text
    return re.sub(r"^>>> .*(?:\n.+)*", r"```pycon\n\g<0>\n```", text, flags=re.MULTILINE)


def parameters(thing, *, is_method=False):
    """Its signature, without types, and with defaults that read the same in every process."""
    try:
        found = list(inspect.signature(thing).parameters.values())[is_method:]
    except ValueError:
        return ""
    bare = [each.replace(annotation=each.empty) for each in found]
    text = re.sub(r"<(?:function|class) '?([\w.]+)[^>]*>", r"\1", str(inspect.Signature(bare)))
    return re.sub(r"<object object at \w+>", "...", text)


def members(cls):
    for name, member in sorted(vars(cls).items()):
        if name[0] != "_" and (inspect.isfunction(member) or isinstance(member, property)):
            text = " ".join(prose(member).split("\n\n")[0].split())
            call = parameters(member, is_method=True) if callable(member) else ""
            yield f"- `.{name}{call}`{': ' if text else ''}{text}"


def entry(name, thing):
    if inspect.isclass(thing) and issubclass(thing, Exception):
        bases = ", ".join(f"`{base.__name__}`" for base in thing.__bases__)
        return f"## {name}\n\n{prose(thing)} Derives from {bases}."
    listed = "\n".join(members(thing)) if inspect.isclass(thing) else ""
    return "\n\n".join(filter(None, [f"## {name}", f"`{name}{parameters(thing)}`", prose(thing), listed]))


def page(name, module):
    names = getattr(module, "__all__", None) or [each for each in vars(module) if each.endswith("Error")]
    things = {each: getattr(module, each) for each in sorted(names) if each[0] != "_"}
    things = {each: thing for each, thing in things.items() if not inspect.ismodule(thing)}
    ours = [
        each for each, thing in things.items() if callable(thing) and thing.__module__.startswith("fandhe")
    ]
    others = ", ".join(f"`{each}`" for each in things if each not in ours)
    parts = [f"# {name}", NOTE, prose(module), others and f"Constants and types: {others}."]
    return "\n\n".join(filter(None, parts + [entry(each, things[each]) for each in ours])) + "\n"


def coverage(modules):
    """The page that lists the names in `fandhe.scipy`."""
    parts = [
        "# SciPy coverage",
        NOTE,
        "`fd.adapt` calls these in place of SciPy's. See [SciPy](../scipy.md).",
    ]
    for name in SCIPY:
        names = sorted(modules[f"fandhe.scipy.{name}"].__all__, key=str.lower)
        parts += [f"## [scipy.{name}](fandhe.scipy.{name}.md)", ", ".join(f"`{each}`" for each in names)]
    return "\n\n".join(parts) + "\n"


def pages():
    """The text of each file, by name."""
    modules = {"fandhe": importlib.import_module("fandhe")}
    for name in NAMESPACES:
        parent, _, child = f"fandhe.{name}".rpartition(".")
        modules[f"fandhe.{name}"] = getattr(modules[parent], child)
    rows = [f"| [{name}]({name}.md) | {prose(module).splitlines()[0]} |" for name, module in modules.items()]
    index = "\n".join(["# API reference", "", NOTE, "", "| Namespace | |", "| --- | --- |", *rows, ""])
    written = {f"{name}.md": page(name, module) for name, module in modules.items()}
    return {"README.md": index, "coverage.md": coverage(modules)} | written


if __name__ == "__main__":
    for file, text in pages().items():
        (HERE / file).write_text(text, encoding="utf-8")
