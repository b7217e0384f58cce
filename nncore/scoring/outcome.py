"""What a scoring run has to tell: its result, and why it failed."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from nncore.features.drift_counts import DriftCounts
from nncore.scoring.carry import Carried
from nncore.scoring.hold import Finding, Held, Holds
from nncore.scoring.piece import EXAMPLES
from nncore.scoring.stage import Staged, count_rejects
from nncore.store.folder import Folder
from nncore.store.state import REJECTS


@dataclass(frozen=True)
class Scored:
    #: What is to be published.
    staged: Staged
    #: The inputs that are held back, by URL, and the note for later runs.
    held: dict[str, Held]
    holds: Holds
    #: Of all the rows that were scored.
    counts: DriftCounts
    drift: list[Finding]
    #: The inputs of a table that leave, by URL, and what is carried over from them and from those that are replaced.
    gone: list[str] = field(default_factory=list)
    carried: Carried = field(default_factory=Carried)
    #: The sound files of a table that are not published, because others are not.
    deferred: list[str] = field(default_factory=list)

    def result(self, folder: Folder) -> dict[str, Any]:
        staged, counts, receipts = self.staged, self.counts.columns, self.staged.receipts
        rejected = count_rejects(receipts)[0]
        published = sum(receipt.rows for receipt in receipts) - self.carried.rows
        return {
            "rows": min(published, sum(receipt.rows for receipt in receipts if not receipt.reused)),
            "rows_unchanged": self.carried.rows,
            "left_out": dict(sum((Counter(receipt.left_out) for receipt in receipts), Counter[str]())),
            "files_scored": len(staged.inputs),
            "files_failed": len(staged.failures),
            "files_held": len(self.held),
            "failures": [{"file": url, "reason": reason} for url, reason in staged.failures.items()],
            "held": [{"file": url, "reason": one.reason} for url, one in self.held.items()],
            "out": folder.shown(),
            "rejects": {
                "count": rejected,
                "examples": [line for receipt in receipts for line in receipt.examples][:EXAMPLES],
                "folder": folder.shown(REJECTS) if rejected else "",
            },
            "unseen": {name: int(count.unseen) for name, count in counts.items() if count.unseen},
            "missing": {name: int(count.missing) for name, count in counts.items() if count.missing},
            "drift": self.drift,
            "published": bool(staged.inputs) or not self.held,
        }

    def failure(self, lost: list[str], files: int) -> str:
        """Why the run counts as failed, or nothing. `lost` has a message for each input whose scores are lost."""
        failures, held = self.staged.failures, self.held
        lines = [*lost, *failures.values()][:EXAMPLES]
        if failures:
            lines.append(
                f"Files not scored: {len(failures):,} of {files:,}. Mend or remove them. "
                "The next run tries them again."
            )
        by_reason: dict[str, list[str]] = {}
        for url, one in held.items():
            by_reason.setdefault(one.reason, []).append(url)
        for reason, (url, *others) in list(by_reason.items())[:EXAMPLES]:
            which = f"{url} and {len(others):,} more are" if others else f"{url} is"
            lines.append(f"{which} held back: {reason}")
        if held:
            remedy = f"Files held back: {len(held):,} of {files:,}. Mend or remove them."
            remedy = "Mend the table's rows." if all(one.table for one in held.values()) else remedy
            lines.append(
                f"{remedy} To publish their scores "
                "as they are, run once with `drift: warn`, or name the column in `drift_exempt`."
            )
        if self.deferred:
            lines.append("The table's scores stay as they were until all its changed files can be published.")
        return "\n".join(lines)
