"""The user's Python files behind a name, found by reading their imports without running them."""

import ast
import os
import re
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from itertools import accumulate, product
from pathlib import Path
from typing import NamedTuple

_LIBRARIES = (Path(sysconfig.get_path("stdlib")), Path(__file__).parents[2])
_FILE_NAME = re.compile(r".{1,1000}\.[A-Za-z]\w*")
_REFERENCE = re.compile(r"(.+\.py|[\w.]+):[\w./-]+")


def is_users(path: Path) -> bool:
    """Whether a file is neither Python's, nor dynaloop's, nor an installed library's."""
    installed = {"site-packages", "dist-packages", "__pycache__"} & set(path.parts)
    return not installed and not any(map(path.is_relative_to, _LIBRARIES))


def _under(root: Path, dotted: str, suffixes: Iterable[str] = ()) -> list[Path]:
    """The files under `root` that importing this name would run."""
    stems = accumulate(filter(None, dotted.split(".")), Path.joinpath, initial=root)
    endings = (".py", "/__init__.py", *suffixes)
    paths = (Path(f"{stem}{ending}") for stem in stems for ending in endings)
    return [path for path in paths if os.path.isfile(path) and path.is_relative_to(root)]


def _roots(dotted: str) -> list[Path]:
    """The user's folders from which Python would import this name."""
    with suppress(ImportError, ValueError):
        if (top := dotted.partition(".")[0]) != "__main__" and (spec := find_spec(top)):
            places = spec.submodule_search_locations or [spec.origin or ""] * spec.has_location
            paths = (Path(os.path.abspath(place)) for place in places)
            return [path.parent for path in paths if is_users(path)]
    return []


class _Source(NamedTuple):
    imports: list[tuple[int, str]]  # each with its number of leading dots
    named: list[str]  # the modules that strings refer to
    literals: list[str]


@lru_cache(maxsize=1024)
def _parsed(source: bytes) -> _Source:
    imports, named, literals = found = _Source([], [], [])
    with suppress(SyntaxError, ValueError):  # which shows if the file is ever imported
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
                imports += [(level, f"{package}.{alias.name}".strip(".")) for alias in node.names]
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                named += sources_in([node.value])
                literals.append(node.value)
            elif isinstance(node, ast.Call) and node.args:
                called = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
                if called in ("import_module", "__import__"):
                    named += [str(getattr(node.args[0], "value", ""))]
    return found


def _imports(file: Path, root: Path) -> Iterator[tuple[Path, str]]:
    for level, dotted in _parsed(file.read_bytes()).imports:
        yield file.parents[min(level, len(file.parents)) - 1] if level else root, dotted


def sources_in(texts: Iterable[str]) -> list[str]:
    """The files and modules that texts such as "file.py:Class" refer to."""
    return [
        found[1] for text in texts if len(text) < 4096 and (found := _REFERENCE.fullmatch(text))
    ]


def _found(source: str) -> dict[Path, Path]:
    """The files of a module or a file, each with the folder that it is imported from."""
    if source.endswith(".py"):
        file = Path(os.path.abspath(source))
        return {file: file.parent} if os.path.isfile(file) else {}
    return {f: root for root in _roots(source) for f in _under(root, source, EXTENSION_SUFFIXES)}


def code_behind(sources: Iterable[str]) -> dict[Path, Path]:
    """These files or modules, and the user's that they import, also inside functions."""
    roots = {file: root for source in sources for file, root in _found(source).items()}
    files = list(roots)
    for file in (file for file in files if file.suffix == ".py"):  # which grows meanwhile
        root, more = roots[file], dict[Path, Path]()
        for base, dotted in _imports(file, root):
            more |= dict.fromkeys(_under(base, dotted, EXTENSION_SUFFIXES), root) | _found(dotted)
        for source in _parsed(file.read_bytes()).named:
            more |= _found(source)
        files += [each for each in more if each not in roots]
        roots = more | roots
    return {file: roots[file] for file in files}


def data_files(code: Iterable[Path], literals: Iterable[str]) -> list[str]:
    """The user's files whose names are written in this code, or are among these literals."""
    places = [(Path(), text) for text in literals]
    for file in (file for file in code if file.suffix == ".py"):
        texts = _parsed(file.read_bytes()).literals
        names = [*filter(_FILE_NAME.fullmatch, texts)]
        # Its name may be joined to a folder's, as in HERE / "assets" / "arm.xml".
        bases = [base / text for base in (Path(), file.parent) for text in {"", *texts} if names]
        places += product(filter(os.path.isdir, bases), names)
    paths = (base / text for base, text in places if _FILE_NAME.fullmatch(text))
    found = {os.path.abspath(path) for path in paths if os.path.isfile(path)}
    return sorted(path for path in found if is_users(Path(path)) and not path.endswith(".py"))


def neighbours(name: str) -> list[Path]:
    """The file behind "file.py:Class", and those beside it that it imports.

    Folders are named after these, so their order is part of the stored formats.
    """
    source = name.rpartition(":")[0]
    if source == "__main__":
        source = getattr(sys.modules[source], "__file__", None) or ""
    roots = {file: root for file, root in _found(source).items() if file.suffix == ".py"}
    files = list(roots)
    for file in files:  # which grows meanwhile
        for base, dotted in _imports(file, next(iter(roots.values()))):
            files += [each for each in _under(base, dotted) if each not in files]
    return files
