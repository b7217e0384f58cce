"""Which registry and inputs a score folder belongs to, recognised also after the project is copied or moved."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, lru_cache
from itertools import product
from typing import Any

from nncore.errors import UserError
from nncore.sources import File
from nncore.spec import Pipeline
from nncore.store import parts
from nncore.store.folder import Folder, digest
from nncore.store.registry import Registry
from nncore.store.state import STATE, Input, State


def recipe_of(job: Pipeline, files: list[File], version: int, checksum: str) -> str:
    """A digest of the model and the settings that scores depend on."""
    return digest(version, checksum, *_settings(job, files))


def settings_of(job: Pipeline, files: list[File]) -> str:
    return digest(*_settings(job, files))


def _settings(job: Pipeline, files: list[File]) -> list[Any]:
    """Settings that format 1 lacked count only where they are set. A table follows its `where` by itself."""
    where = "" if files and all(file.snapshot for file in files) else job.score.where.strip()
    later = {"threshold": job.score.threshold, "reasons": job.score.reasons, "where": where}
    return [job.score.keep, job.score.raw, _reading(job), *(each for each in later.items() if each[1])]


def refuse_unapproved(state: State, registry: Registry, version: int, out: Folder) -> None:
    """A version that was not promoted, or was rolled back, must not replace the scores that are being served."""
    champion = registry.champion()
    if state.follows_champion or champion in state.rows_by_version():
        was_champion = any(move["version"] == version for move in registry.log())
        raise UserError(
            f"Version {version} was {'rolled back' if was_champion else 'never promoted'}, and {out.shown()} "
            f"holds the live scores of the champion, version {champion}. Nothing was changed. "
            "Score it into another folder, or promote it first."
        )


def _reading(job: Pipeline) -> dict[str, Any]:
    return job.reading.model_dump(exclude_defaults=True)


def refuse_other_registry(state: State, registry: Registry, job: Pipeline, out: Folder) -> None:
    """A registry is known by its versions' checksums, which neither a move nor pruning changes."""
    advice = "Nothing was changed. Name the registry that made them, or score into a new folder."
    if state.registry and state.inputs:
        found = registry.checksums(list(state.registry))
        if not (found and found.items() <= state.registry.items()):
            raise UserError(
                f"{out.shown()} holds the scores of another registry than {registry.url}. {advice}"
            )
    elif (recipes := {one.recipe for one in state.inputs} - {""}) and recipes.isdisjoint(
        _possible_recipes(state, registry, job)
    ):
        raise UserError(
            f"{out.shown()} holds scores that match no version in {registry.url}. {advice} If this is that "
            "registry, run once with the `keep` and `reading` that they were made with."
        )


def _possible_recipes(state: State, registry: Registry, job: Pipeline) -> Iterator[str]:
    """Format 1 names no registry, but its recipes digest a checksum, and its schema shows what was kept."""
    names = parts.unpack(state.schema).names
    copied = [
        name for name in names[: names.index("prediction")] if name not in (parts.SOURCE_FILE, "source_row")
    ]
    # The first may be the id, which `keep` may have listed at any place, or not at all.
    first, rest = copied[:1], copied[1:]
    keeps = [job.score.keep, rest, *([*rest[:k], *first, *rest[k:]] for k in range(len(copied)))]
    for version, *settings in product(
        registry.checksums().items(), keeps, (False, True), (_reading(job), {})
    ):
        yield digest(*version, *settings)


def _root_depth(url: str) -> int:
    """How many of the parts between slashes name the disk or the bucket: `s3:`, an empty one and the bucket."""
    return 3 if "://" in url else 1


def relative_path(url: str, out: Folder) -> str:
    """The path from the score folder to a file, or nothing if they are not on one disk or in one bucket."""
    folder, _, name = url.rpartition("/")
    steps = _steps(folder, out.url)
    return "" if steps is None else steps + name


@lru_cache(maxsize=1024)
def _steps(folder: str, out: str) -> str | None:
    """The path between two folders, with a slash after each step. Thousands of inputs may share it."""
    home, path = Folder.at(out).shown().split("/"), folder.split("/")
    shared = len(os.path.commonprefix([home, path]))  # noqa: RUF071
    if shared < _root_depth(folder):
        return None
    return "../" * (len(home) - shared) + "".join(f"{step}/" for step in path[shared:])


def beside(one: Input, out: Folder) -> str:
    """Where an input is if it was copied or moved together with the score folder."""
    path, steps = out.shown().split("/"), one.relative.split("/")
    up = steps.count("..")
    if not one.relative or len(path) - up < _root_depth(out.url):
        return one.url
    return "/".join(path[: len(path) - up] + steps[up:])


def followed(known: list[Input], files: list[File], out: Folder) -> list[Input]:
    """The inputs, at their new URLs where the run lists them there and not at their old ones."""
    listed = {file.url for file in files}
    unclaimed = listed.difference(one.url for one in known)
    names = {url.rpartition("/")[2] for url in unclaimed}

    @cache
    def holds_scores(url: str) -> bool:
        with suppress(UserError, PermissionError):
            return Folder.at(url).exists(STATE)
        return False

    def in_copy(one: Input) -> Iterator[str]:
        """Format 1 has no relative paths. A copy shows by the original score folder, beside the old inputs."""
        home, path = out.shown().split("/"), one.url.split("/")
        if path[-1] in names and home[0] == path[0]:
            top = _root_depth(one.url)
            for new, old in product(range(len(home) - 1, top - 1, -1), range(top, len(path))):
                url = "/".join(home[:new] + path[old:])
                if url in unclaimed and holds_scores("/".join(path[:old] + home[new:])):
                    yield url

    inputs = []
    for one in known:
        if one.url not in listed:
            url = beside(one, out) if one.relative else next(in_copy(one), "")
            if url in unclaimed:
                unclaimed.remove(url)
                one = replace(one, url=url)
        inputs.append(one)
    return inputs
