"""The pipeline file: YAML, read so that nothing is lost or guessed, and every mistake has its line."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from nncore.errors import MAX_PIPELINE_BYTES, UserError
from nncore.spec import Pipeline
from thetapipe.serving.schedules import check_schedule
from thetapipe.settings import outlined, resolved
from thetapipe.variables import Key, whole_number_or_text

_MAX_DEPTH = 8  # No setting is nested half as deep, and an alias may contain itself.
_MAX_VALUES = MAX_PIPELINE_BYTES // 2  # As many as fit in a file without aliases.
_MAX_CHARACTERS = 4 * MAX_PIPELINE_BYTES  # Of all keys and values, with each alias written out.
_REMEDIES = {
    "'\\t'": "Indent with spaces, not tabs.",
    "alias": 'A value that starts with * needs quotes, as in "*/15 * * * *" or "*.csv".',
    "escape": "Put a value that holds a backslash in single quotes.",
    "but got '{'": 'Inside [ ] or { }, a value with a variable needs quotes, as in ["${INBOX}"].',
    "single document": "Keep one pipeline in a file.",
    "": "Indent with plain spaces, put one after each colon, and quote a value that holds punctuation.",
}


class PipelineFile(NamedTuple):
    """A pipeline file as it is written: its variables are not filled in, and its paths may be relative."""

    path: str
    settings: Any
    #: The line of each key, as in {"train.label": 4}.
    lines: dict[str, int]

    def place(self, key: Key) -> str:
        known = next((key[:n] for n in range(len(key), 0, -1) if _dotted(key[:n]) in self.lines), ())
        name = ".".join(part for part in known or key if isinstance(part, str))
        return f"{self.path}, line {self.lines.get(_dotted(known), 1)}" + (f", {name}" if name else "")

    def job(self, place: Callable[[Key], str] | None = None) -> Pipeline:
        """The job, with the variables of this process."""
        return self._named(resolved(self.settings, place or self.place, Path(self.path).absolute().parent))

    def outline(self, *, anchored: bool = False) -> Pipeline:
        """The job as far as it is known here, where some variables may not be set."""
        return self._named(
            outlined(self.settings, self.place, Path(self.path).absolute().parent if anchored else None)
        )

    def _named(self, job: Pipeline) -> Pipeline:
        return job.model_copy(update={"name": job.name or Path(self.path).stem})

    def checked(self, job: Pipeline | None = None) -> Pipeline:
        """The file's job, or this outline of it, if its sections fit together."""
        job = job or self.job()
        if job.score.data and not job.score.out:
            raise UserError(
                f"{self.place(('score',))}: there is no `out`. Add the folder that the scores go to."
            )
        check_schedule(job, lambda name: self.place(("schedule", name)))
        return job


def _dotted(key: Key) -> str:
    return ".".join(map(str, key))


def load_pipeline(path: str | os.PathLike[str]) -> Pipeline:
    """Read a pipeline file. Its relative paths start at its own folder, and its variables are filled in."""
    return read_pipeline(path).checked()


def read_pipeline(path: str | os.PathLike[str]) -> PipelineFile:
    file = Path(path)
    lines: dict[str, int] = {}
    place = PipelineFile(str(file), None, lines).place
    characters = 0

    def plain(node: yaml.Node, key: Key, line: int) -> Any:
        nonlocal characters
        lines[_dotted(key)] = line
        characters += len(str(key[-1])) if key else 0
        characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
        if characters > _MAX_CHARACTERS:
            raise UserError(
                f"{file}, line {line}: with its aliases written out, the file is over "
                f"{_MAX_CHARACTERS // 1024:,} KiB. Repeat fewer or shorter values."
            )
        if len(lines) > _MAX_VALUES or len(key) > _MAX_DEPTH:
            raise UserError(f"{place(key[:2])}: too many nested values. Write them out without aliases.")
        if node.tag.removeprefix("tag:yaml.org,2002:") not in ("str", "seq", "map"):
            raise UserError(f"{place(key)}: tags such as {node.tag} are not read. Give a plain value.")
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node)
        if isinstance(node, yaml.SequenceNode):
            return [plain(item, (*key, i), item.start_mark.line + 1) for i, item in enumerate(node.value)]
        mapping = {}
        for name, value in node.value:
            at = name.start_mark.line + 1
            if not isinstance(name, yaml.ScalarNode):
                raise UserError(f"{file}, line {at}: a key must be a name. {_REMEDIES['']}")
            if name.value in mapping:
                raise UserError(f"{place((*key, name.value))}: it is given again on line {at}. Keep one.")
            mapping[name.value] = plain(value, (*key, name.value), at)
        return mapping

    return PipelineFile(str(file), plain(_compose(file), (), 1), lines)


def _scalar(node: yaml.ScalarNode) -> str | int | None:
    """A value as it was typed. The setting decides what `no`, `010` or `1.10` means; YAML does not."""
    text: str = node.value
    if node.style:
        return text
    return None if text in ("", "~", "null") else whole_number_or_text(text)


def _compose(file: Path) -> yaml.Node:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_PIPELINE_BYTES + 1)
    except OSError as error:
        raise UserError(f"{file}: {error.strerror}. `thetapipe init` writes a pipeline file.") from None
    if len(content) > MAX_PIPELINE_BYTES:
        raise UserError(f"{file} is over {MAX_PIPELINE_BYTES // 1024} KiB. Give the pipeline file, not data.")
    try:
        root: yaml.Node | None = yaml.compose(content, Loader=yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, [error.context, error.problem]))
        remedy = next(remedy for sign, remedy in _REMEDIES.items() if sign in cause)
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{file}, line {line}: {cause}. {remedy}") from None
    except yaml.reader.ReaderError as error:
        raise UserError(f"{file}, position {error.position}: this is not text. Save it as UTF-8.") from None
    except RecursionError:
        raise UserError(f"{file}: the values are nested too deeply to be settings.") from None
    if root is None:
        raise UserError(f"{file} is empty. `thetapipe init` writes a pipeline file.")
    return root
