"""The public API is permanent, so a change to it must show in review. STILLVOX_TEST_BLESS=1 renews the snapshot."""

import importlib
import inspect
import os
import pkgutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import stillvox
from stillvox.staging import Array, Batch, Batches

SNAPSHOT = Path(__file__).parents[2] / "tests/snapshots/python.txt"
PROTOCOLS = "array dlpack dlpack_device enter exit getitem iter len next".split()
MADE_BY_THE_PACKAGE = (Array, Batch, Batches, stillvox.Field)


def signature(function: Any) -> str:
    """Without annotations, which each version of Python and of NumPy prints in its own way."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters if each.name != "self"]))


def describe(path: str, item: Any) -> Iterator[str]:
    if inspect.isfunction(item) or inspect.ismethod(item):
        assert item.__doc__ or path.endswith("__"), f"{path} has no docstring"
        yield path + signature(item)
    elif inspect.isclass(item):
        assert item.__doc__, f"{path} has no docstring"
        yield f"class {path}({', '.join(base.__name__ for base in item.__bases__ if base is not object)})"
        if "__init__" in vars(item) and item not in MADE_BY_THE_PACKAGE:
            yield path + signature(item)
        for name in sorted({*vars(item), *inspect.get_annotations(item)}):
            if not name.startswith("_") or name.strip("_") in PROTOCOLS:
                yield from describe(f"{path}.{name}", getattr(item, name, None))
    else:
        yield path


def check_snapshot(modules: list[str], snapshot: Path) -> None:
    lines, first_paths = [], {}
    for module in map(importlib.import_module, modules):
        for name in sorted(module.__all__):
            path, item = f"{module.__name__}.{name}", getattr(module, name)
            first = first_paths.setdefault(id(item), path)
            lines += describe(path, item) if first == path else [f"{path} = {first}"]
    if os.environ.get("STILLVOX_TEST_BLESS") == "1":
        snapshot.write_text("".join(f"{line}\n" for line in lines), newline="\n")
    assert lines == snapshot.read_text().splitlines()


def test_the_public_names_and_signatures_are_those_of_the_snapshot() -> None:
    inner = {module.name for module in pkgutil.iter_modules(stillvox.__path__, "stillvox.") if "._" not in module.name}
    # That module needs PyTorch, so tests/frameworks has its snapshot.
    check_snapshot(["stillvox", *sorted(inner - {"stillvox.torch"})], SNAPSHOT)


def test_a_star_import_hides_no_other_library() -> None:
    assert not [name for name in stillvox.__all__ if inspect.ismodule(getattr(stillvox, name))]
