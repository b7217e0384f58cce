"""What the parts of a status found, for a person to read."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from thetapipe.reports.phrases import Result


@dataclass
class Findings:
    #: The moment at which the status is taken.
    now: datetime
    #: What needs a person. Each has its `kind`, a `message` with its `details`, and a `remedy` with its `command`.
    problems: list[Result] = field(default_factory=list)
    #: What is worth knowing, and needs nobody.
    notes: list[str] = field(default_factory=list)

    def problem(
        self, kind: str, message: str, remedy: str, details: Sequence[str] = (), command: str = ""
    ) -> None:
        self.problems.append(
            {"kind": kind, "message": message, "details": [*details], "remedy": remedy, "command": command}
        )
