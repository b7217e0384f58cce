"""Which inputs need scoring: the listed files, compared with those that the output already has."""

import glob
import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import NamedTuple

from nncore.arrays.engine import Engine
from nncore.errors import UserError, may_pass, printable, without_credentials
from nncore.scoring.owner import beside, followed, relative_path
from nncore.sources import File, Incomplete, find, fingerprint, refresh, stat
from nncore.sources.files import HIDDEN, split_glob
from nncore.store.folder import Folder, Unusable
from nncore.store.served import csv_file, folder_of
from nncore.store.state import STATE, Input

#: A part's name, to test whether an input's glob would match the scores.
PART = "part-00000000.parquet"


@dataclass(frozen=True)
class Plan:
    #: The inputs that have been scored, by their present URLs.
    inputs: dict[str, Input]
    todo: list[File]
    #: A digest of the model and the settings to score them with.
    recipe: str
    #: The `source_file` of each file to score or newly renamed, by URL.
    sources: dict[str, str]
    #: The fingerprints that planning has already computed, by URL.
    fingerprints: dict[str, str]
    #: The inputs that a table no longer has, by URL.
    gone: list[str] = field(default_factory=list)


class Failure(NamedTuple):
    """Why one file cannot be scored."""

    message: str


def check_inputs(data: Sequence[str], out: Folder, scheduled: bool) -> None:
    """An inbox may be empty, but a glob or URL with no match at the first run is likely misspelt."""
    _refuse_overlap(data, out)
    if not (scheduled or folder_of(out.url).exists(STATE)):
        for argument in data:
            if "://" in (place := Folder.at(argument)).url or not os.path.isdir(place.url):
                find([argument])


def _refuse_overlap(data: Sequence[str], out: Folder) -> None:
    """Scores must never be found as input, and inputs must never lie among the scores."""
    scores = (out.shown() if "://" in out.url else os.path.realpath(out.url)).split("/")
    written = file[1] if (file := csv_file(out.url)) else PART
    for argument in data:
        pattern = _pattern(place := Folder.at(argument)).split("/")
        if "**" in pattern:
            *_, last = pattern
            pattern = pattern[: pattern.index("**")]
            if len(pattern) < len(scores) and not fnmatchcase(written, last):
                continue
        shared = all(
            name == part or fnmatchcase(name, part) for name, part in zip(scores, pattern, strict=False)
        )
        below = scores[len(pattern) :]
        if shared and not HIDDEN.search("/".join(below) + "/"):
            raise UserError(
                f"The output {out.shown()} overlaps the input {place.shown()}. Nothing was changed. "
                "Name a place for the scores that is apart from the input."
            )


def _pattern(place: Folder) -> str:
    if "://" in place.url:
        return place.shown()
    root, rest = split_glob(place.url)
    return os.path.join(glob.escape(os.path.realpath(root)), rest).rstrip("/")


def is_steady(file: File) -> bool:
    """Whether the file is still as it was listed."""
    return refresh(file) == file


def attempt[T](file: File, work: Callable[[], T]) -> T | Failure | None:
    """The result of some work on a file; None if the file is still being written; or why the file is bad.

    A fault of the output, the network or the machine is no fault of the file, and stops the run.
    """
    try:
        return work()
    except Incomplete:
        return None
    except Unusable, MemoryError:
        raise
    except Exception as error:
        if not is_steady(file):
            return None
        # Arrow reports bad bytes as a plain OSError with no number.
        if may_pass(error) and (type(error) is not OSError or error.errno):
            raise
        cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        named = cause if file.url in cause else f"{file.url} cannot be scored: {cause}"
        return Failure(printable(without_credentials(named)))


def fingerprint_of(file: File) -> str | Failure | None:
    return attempt(file, lambda: fingerprint(replace(file, partitions=())))


def plan(
    files: list[File],
    known: list[Input],
    out: Folder,
    recipe: str,
    stands: Callable[[Input], bool],
    engine: Engine,
) -> Plan:
    """Most files are recognised by their size and stamp. The others are compared by a fingerprint of their content.

    `stands` says whether the scores of an unchanged input may stay.
    """
    known = followed(_moved_tables(known, files), files, out)
    inputs = {one.url: one for one in known}
    known = [one for one in known if not one.table]
    unchanged = {file.url for file in files if _is_as_scored(file, inputs)}
    sizes = {one.size for one in known if one.url not in unchanged}
    suspects = [
        file for file in files if file.url not in unchanged and file.size in sizes and not file.snapshot
    ]
    found = zip(suspects, engine.map(fingerprint_of, suspects), strict=True)
    fingerprints = {file.url: value for file, value in found if isinstance(value, str)}
    unmatched = [one for one in known if one.url not in unchanged]
    origins = _origins(suspects, fingerprints, unmatched, files, out)

    for one in origins.values():
        del inputs[one.url]
    inputs |= {f.url: replace(origins[f.url], url=f.url, stamp=f.stamp) for f in files if f.url in origins}
    todo = []
    for file in files:
        if scored := inputs.get(file.url):
            if scored.relative != (relative := relative_path(file.url, out)):
                inputs[file.url] = replace(scored, relative=relative)
            same = file.url in unchanged or _is_as_scored(file, inputs)
            same_values = all(scored.partitions.get(key, value) == value for key, value in file.partitions)
            if same and same_values and scored.recipe and stands(scored):
                continue
        todo.append(file)
    moved = [file for file in suspects if file.url in origins and origins[file.url].url != file.url]
    names = {file.url: file.name for file in moved + todo}
    gone = _gone(inputs, files)
    taken = {inputs[url].source for url in inputs.keys() - names.keys() - set(gone)}
    sources = {url: url if name in taken else name for url, name in names.items()}
    fingerprints |= {file.url: inputs[file.url].fingerprint for file in todo if _is_as_scored(file, inputs)}
    fingerprints |= {file.url: file.stamp for file in todo if file.snapshot}
    return Plan(inputs, todo, recipe, sources, fingerprints, gone)


def _moved_tables(known: list[Input], files: list[File]) -> list[Input]:
    """The inputs, with those of a table that has another URL by now. Their stamps do not depend on it."""
    urls, listed = {one.url for one in known}, {file.url for file in files}
    new = {
        file.stamp: (file.url, file.snapshot.table)
        for file in files
        if file.snapshot and file.url not in urls
    }
    inputs = []
    for one in known:
        if one.table and one.url not in listed and one.stamp in new:
            url, table = new.pop(one.stamp)
            one = replace(one, url=url, table=table)
        inputs.append(one)
    return inputs


def _gone(inputs: dict[str, Input], files: list[File]) -> list[str]:
    """A run on tables alone says what the folder is to hold. Beside an inbox, the scores of plain files stay."""
    listed, of_table = {file.url for file in files}, {bool(file.snapshot) for file in files}
    return [
        url
        for url, one in inputs.items()
        if url not in listed and True in of_table and (one.table or False not in of_table)
    ]


def _is_as_scored(file: File, inputs: dict[str, Input]) -> bool:
    return file.url in inputs and (inputs[file.url].size, inputs[file.url].stamp) == (file.size, file.stamp)


def _origins(
    suspects: list[File], fingerprints: dict[str, str], unmatched: list[Input], files: list[File], out: Folder
) -> dict[str, Input]:
    """The scored input whose content each file has, if that input was only touched, or has left its place."""
    origins = {one.url: one for one in unmatched if fingerprints.get(one.url) == one.fingerprint}
    by_content = defaultdict(list)
    for one in unmatched:
        if one.url not in origins:
            by_content[one.fingerprint].append(one)
    listed = {file.url for file in files}
    for file in suspects:
        if file.url in fingerprints and file.url not in origins:
            equals = by_content[fingerprints[file.url]]
            if equal := next((one for one in equals if one.url in listed or _has_left(one, file, out)), None):
                equals.remove(equal)
                origins[file.url] = equal
    return origins


def _has_left(one: Input, file: File, out: Folder) -> bool:
    """Whether an input that this run does not list was moved. If it is still in its place, `file` is a second input.

    In a copy of a project, the original still has the file at its URL, so its place in the copy counts too.
    """
    return any(_is_gone(one, file, url) for url in dict.fromkeys([beside(one, out), one.url]))


def _is_gone(one: Input, file: File, url: str) -> bool:
    if (there := stat(url)) is None or os.path.realpath(url) == os.path.realpath(file.url):
        return True
    return (there.size, there.stamp) != (one.size, one.stamp) and fingerprint_of(there) != one.fingerprint
