"""A job on its way through Prefect: stored as it is written, without secrets, and resolved where it runs."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from nncore.errors import UserError, without_credentials
from nncore.spec import Pipeline
from nncore.store.folder import digest
from thetapipe.pipeline_file import PipelineFile
from thetapipe.serving import forms
from thetapipe.settings import resolved
from thetapipe.variables import Key, without_variables


def storable(file: PipelineFile, *, served: bool) -> PipelineFile:
    """The file as a deployment keeps it. `serve` hands `notify` to its runs through their environment."""
    settings = dict(file.settings)
    if served:
        job = file.job()
        urls = {f"THETAPIPE_NOTIFY_{digest(job.name)}_{i}": url for i, url in enumerate(job.notify)}
        os.environ.update(urls)
        settings["notify"] = [f"${{{name}:-}}" for name in urls]
    elif without_variables("".join(_listed(settings.get("notify") or ""))):
        raise UserError(
            f"{file.place(('notify',))}: such a URL is a secret, which Prefect would store and show. "
            "Write ${NAME} in place of the whole URL, and set that variable for the workers."
        )
    for key, value in _values(settings):
        # A password or a query that comes from a variable is not in the file.
        text = re.sub(r"(?<=://)([^/:@]*:)?\0+@|\?.*\0.*", "", without_variables(str(value), "\0"))
        if text != without_credentials(text):
            raise UserError(
                f"{file.place(key)}: a URL holds a password or a signed query, which Prefect would store and show. "
                "Write ${NAME} in its place, and set that variable where the runs happen."
            )
    lines = {key: line for key, line in file.lines.items() if key.count(".") < 2}
    return PipelineFile(str(Path(file.path).absolute()), settings, lines)


def _listed(value: Any) -> list[str]:
    return [str(each) for each in (value if isinstance(value, list) else [value])]


def _values(value: Any, key: Key = ()) -> list[tuple[Key, Any]]:
    if not isinstance(value, dict | list):
        return [(key, value)]
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return [found for name, each in items for found in _values(each, (*key, name))]


def without_secrets(value: Any) -> Any:
    """The parameters of a call from Python or the command line, as Prefect may record them."""
    if isinstance(value, Pipeline):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return {str(name): without_secrets(each) for name, each in value.items() if name != "notify"}
    if isinstance(value, list | tuple):
        return [*map(without_secrets, value)]
    return value if value is None or isinstance(value, int | float) else without_credentials(str(value))


class Request(NamedTuple):
    """What a flow was asked to run: a job or its settings, or the values of a form and the file behind it."""

    flow: str
    given: Any
    file: PipelineFile | None

    @classmethod
    def of(cls, flow: str, job: Any, file: Mapping[str, Any] | None) -> Request:
        return cls(flow, job, PipelineFile(**file) if file else None)

    def job(self) -> Pipeline:
        """The job to run, with the variables of this process."""
        if isinstance(self.given, Pipeline):
            return self.given
        if not (file := self.file):
            return resolved(self.given or {}, lambda key: ".".join(map(str, key[:2])) or "job")
        if not self.given:
            return file.job()
        settings, changed = forms.submitted(file, self.given)
        return file._replace(settings=settings).job(
            lambda key: forms.place(key) if key[:2] in changed else file.place(key)
        )

    def altered(self) -> bool:
        """Whether someone gave this run other settings than those of its file."""
        try:
            return bool(self.file and self.given and forms.submitted(self.file, self.given)[1])
        except UserError:
            return True

    def pipeline(self) -> Pipeline | None:
        """The job whose status this run belongs to, as far as it is known even if `job` fails."""
        try:
            return self.file.outline(anchored=True) if self.file else self.job()
        except UserError:
            return None
