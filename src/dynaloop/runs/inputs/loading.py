"""Importing the user's code as it is on the disk now, also in a notebook that has run it before."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from dynaloop.core.reuse import Fingerprint, file_digest
from dynaloop.runs.baselines import GivenPolicy
from dynaloop.runs.inputs.code import code_behind, data_files, sources_in
from dynaloop.runs.inputs.watch import Watch, listening, portable
from dynaloop.worlds.naming import definitions_of, forget_modules

Digests = dict[str, str | None]

_loaded: list[Digests] = []  # for each environment, its files as they were when it was imported
_computed: Digests = {}  # of modules imported by a computed name, which is heard only once
_opened: dict[frozenset[str], set[str]] = {}  # the files that some modules read, perhaps only once
_written: set[str] = set()  # such as a log that a module opens when it is imported


def _forget_edited() -> None:
    for files in _loaded.copy():
        if any(file_digest(path) != digest for path, digest in files.items()):
            _loaded.remove(files)
            forget_modules(files)
            for path in files:
                _computed.pop(path, None)


@contextmanager
def noting_imports(code: Digests, named: Collection[str] = ()) -> Iterator[None]:
    """Remembers the modules that the block imports beyond `code`, as it is when the block ends.

    Likewise the files that it reads, besides those that the recipe has `named`.
    """
    heard: Digests = {}
    opened: Digests = {}

    def note(use: str, path: Path) -> None:
        if use == "imported":
            heard[str(path)] = file_digest(str(path))
        elif use == "loaded" and str(path) not in opened:
            opened[str(path)] = file_digest(str(path))
        elif use == "written":
            _written.add(str(path))

    try:
        with listening(note):
            yield
    finally:
        _computed.update({path: digest for path, digest in heard.items() if path not in code})
        opened = {path: opened[path] for path in opened.keys() - _written - set(named)}
        _opened.setdefault(frozenset(code), set()).update(opened)
        if (files := code | _computed | opened) not in _loaded:
            _loaded.append(files)


def fingerprint_of(names: Sequence[str]) -> Fingerprint:
    """Of what these names stand for in this process alone: registrations, and a notebook's code."""
    parts = ("entry_point", "kwargs", "max_episode_steps", "additional_wrappers")
    given = [name.policy for name in names if isinstance(name, GivenPolicy)]
    found = [*definitions_of(names).values(), *given]
    return Fingerprint(*([getattr(each, part, each) for part in parts] for each in found))


def repeat_earlier(code: Digests, watch: Watch) -> None:
    """A module that is imported already is not heard again, nor is a file that it remembers."""
    for path, digest in _computed.items():
        watch.add(file=portable(path), digest=digest)
    for path in sorted(_opened.get(frozenset(code), set()) - _written):
        watch("loaded", Path(path))


def load(
    names: Sequence[str], texts: Sequence[str]
) -> tuple[Fingerprint, Digests, list[str], list[str]]:
    """Import these names, and give their fingerprint, code, its folders, and the files it names.

    The code that the texts refer to counts too.
    """
    _forget_edited()
    code: Digests = {}
    with noting_imports(code) if sources_in(names) else nullcontext():
        fingerprint = fingerprint_of(names)
        sources = [*sources_in([*names, *texts, *fingerprint.texts]), *fingerprint.modules]
        roots = code_behind(sources)
        code |= {str(file): file_digest(str(file)) for file in roots}
    data = [path for path in data_files(roots, fingerprint.literals) if path not in _written]
    if data and (files := code | {path: file_digest(path) for path in data}) not in _loaded:
        _loaded.append(files)  # a module may have read them when it was imported
    return fingerprint, code, list(dict.fromkeys(map(str, roots.values()))), data
