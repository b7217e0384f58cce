"""Numbered, immutable versions and the `champion` alias, in a folder with no server and no lock.

Every change is one create-if-absent: of the next version's file, or of the next entry of the alias's log.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from types import EllipsisType
from typing import TYPE_CHECKING, Any

from nncore.errors import UserError, listing
from nncore.store.folder import DAY, Damaged, Folder, digest, now, parsed

if TYPE_CHECKING:
    from nncore.model import Model
    from nncore.store.checkpoint import Checkpoint

Json = dict[str, Any]
#: Pruning removes a checkpoint of this age. A training that nobody resumed in a week has been abandoned.
CHECKPOINT_SECONDS = 7 * DAY


class Conflict(RuntimeError):
    """The champion changed while a challenger was being compared with it."""


def _theta(version: int) -> str:
    return f"versions/{version:06}.parquet"


def _summary(version: int) -> str:
    return f"versions/{version:06}.json"


def _move(number: int) -> str:
    return f"champion/{number:06}.json"


class Registry:
    """The versions of one model. Opening one reads nothing and creates nothing."""

    def __init__(self, url: str) -> None:
        self.folder = Folder.at(str(url))
        #: Without credentials.
        self.url = self.folder.shown()

    @classmethod
    def parse(cls, model: str) -> tuple[Registry, str]:
        """Split `models/churn@7` into a registry and a reference, which is `champion` if none is given."""
        named = re.fullmatch(r"(.+)@([\w-]+)", str(model))
        registry, ref = (cls(named[1]), named[2]) if named else (cls(model), "champion")
        registry._check(ref)
        return registry, ref

    def _check(self, ref: str) -> None:
        if not (ref in ("champion", "latest") or ref.isdecimal()):
            raise UserError(
                f"{self.url}@{ref}: after @ comes a version's number, champion or latest. "
                "A registry has no other alias. For a separate model, name another folder."
            )

    def commit(self, model: Model, record: Json) -> int:
        """Save a model as the next version. A registry's first version is champion from that moment."""
        from nncore.store import theta_file

        self.folder.sweep()
        document = {"created": now(), "record": record, "model": model.describe()}
        with self.folder.draft() as path:
            document["checksum"] = theta_file.write(path, model.network.thetas, document)
            while True:
                version = max(self._numbers("versions", "parquet|json"), default=0) + 1
                with suppress(FileExistsError):
                    self.folder.place(path, _theta(version), create=True)
                    break
        self.folder.sync("versions", "")
        with suppress(UserError, OSError):  # The version stands: a missing summary is read from its footer.
            self.folder.write_json(_summary(version), _summarise(version, document))
        return version

    def versions(self) -> list[int]:
        return self._numbers("versions", "parquet")

    def resolve(self, ref: str | int = "champion") -> int:
        """The number of `champion`, `latest` or a number, which must be a version that is here."""
        self._check(ref := str(ref))
        champion = self.champion() if ref == "champion" else None
        if not (versions := self.versions()):
            raise UserError(f"{self.url} holds no model. Check the path, or train or import a model first.")
        version = int(ref) if ref.isdecimal() else champion or versions[-1 if ref == "latest" else 0]
        if version not in versions:
            raise UserError(f"{self.url} has no version {version}. It holds {listing(reversed(versions))}.")
        return version

    def load(self, version: int) -> Model:
        from nncore.model import Model
        from nncore.store import theta_file

        thetas, document = theta_file.read(self.folder, _theta(self.resolve(version)))
        return Model.restore(thetas, document["model"])

    def record(self, version: int) -> Json:
        """What was committed with the model, and its `version`, `created` and `checksum`."""
        document = self._document(self.resolve(version))
        stamps = {"version": version, "created": document["created"], "checksum": document["checksum"]}
        return dict(document["record"]) | stamps

    def summaries(self, versions: list[int] | None = None) -> list[Json]:
        """A line for these versions, or all: version, created, checksum, rows, layers, passed, and figures."""
        found = self._written(versions := versions or self.versions())
        return [found.get(version) or _summarise(version, self._document(version)) for version in versions]

    def summary(self, version: int) -> Json:
        return self.summaries([version])[0]

    def checksums(self, versions: list[int] | None = None) -> dict[int, str]:
        """The checksum of these versions, or of all. Pruned ones count, and unreadable ones are left out."""
        numbers = self._numbers("versions", "parquet|json")
        numbers = numbers if versions is None else sorted(set(numbers).intersection(versions))
        found = self._written(numbers)
        for version in set(numbers).difference(found).intersection(self.versions()):
            with suppress(UserError):
                found[version] = self._document(version)
        return {version: found[version]["checksum"] for version in sorted(found)}

    def champion(self) -> int | None:
        if moves := self._numbers("champion", "json"):
            return int(self._moves(moves[-1:])[0]["version"])
        return min(self._numbers("versions", "parquet|json"), default=None)

    def promote(self, version: int, reason: str, *, replacing: int | EllipsisType | None = ...) -> None:
        """Make a version champion. With `replacing`, Conflict if by now the champion is another."""
        self._document(self.resolve(version))  # A damaged version must not go live.

        def decide(log: list[Json]) -> Json | None:
            champion = log[-1]["version"]
            if champion == version:
                return None
            if replacing not in (..., champion):
                raise Conflict(f"The champion of {self.url} is now version {champion}, not {replacing}.")
            if version in _pruned(log):
                raise UserError(f"Version {version} of {self.url} was pruned. Promote another.")
            return {"action": "promote", "version": version, "reason": reason}

        self._append(decide)

    def rollback(self, reason: str = "") -> int:
        """Undo the last promotion that still stands, and return the new champion."""

        def decide(log: list[Json]) -> Json:
            *earlier, champion = _rollback_stack(log)
            if not earlier:
                raise UserError(
                    f"{self.url} has no champion before version {champion} to roll back to. "
                    "Choose a version with `thetapipe models promote`."
                )
            self._document(self.resolve(earlier[-1]))
            return {
                "action": "rollback",
                "version": earlier[-1],
                "reason": reason or f"rolled back from version {champion}",
            }

        return int(self._append(decide)[-1]["version"])

    def log(self) -> list[Json]:
        """Each move of the alias, oldest first: time, version, previous, action, reason."""
        return [entry for entry in self._log() if entry["action"] != "prune"]

    def standings(self, versions: list[int] | None = None) -> dict[int, str]:
        """Of these versions, or all: champion, former champion, rolled back, rejected or not promoted."""
        served = {}
        for move in self.log():
            served[move["previous"]] = "rolled back" if move["action"] == "rollback" else "former champion"
            served[move["version"]] = "champion"
        return {
            each["version"]: served.get(
                each["version"], "rejected" if each["passed"] is False else "not promoted"
            )
            for each in self.summaries(versions)
        }

    def approved(self) -> set[int]:
        """The versions that have been champion, less those that were rolled back and not promoted again."""
        approved = set()
        for move in self.log():
            approved.add(move["version"])
            if move["action"] == "rollback":
                approved.discard(move["previous"])
        return approved

    def rolled_back(self) -> set[int]:
        return {move["version"] for move in self.log()} - self.approved()

    def rollback_target(self) -> int | None:
        """The version that a rollback would restore, if there is one."""
        return next(iter(_rollback_stack(self._log())[-2:-1]), None)

    def prune(self, keep: int) -> list[int]:
        """Remove all but the newest `keep` versions, the champion, and the one that a rollback restores."""
        if keep < 0:
            raise UserError(f"Cannot keep {keep} versions of {self.url}. Give 0 or more.")
        versions = self.versions()
        old = set(versions[: max(len(versions) - keep, 0)])

        # It goes through the log, so that a promotion at the same moment comes wholly before or after it.
        def decide(log: list[Json]) -> Json | None:
            removed = sorted(old - set(_rollback_stack(log)[-2:]) - _pruned(log))
            return {"action": "prune", "version": log[-1]["version"], "removed": removed} if removed else None

        removed = sorted(_pruned(self._append(decide)).intersection(versions))
        # The summary stays, so that the version's number is never used again.
        for version in sorted(set(removed).difference(self._written(removed))):
            self.folder.write_json(_summary(version), self.summary(version))
        self.folder.delete([_theta(version) for version in removed])
        checkpoints = [f"checkpoints/{name}" for name in self.folder.names("checkpoints")]
        with suppress(FileNotFoundError):
            self.folder.delete([name for name in checkpoints if self.folder.age(name) > CHECKPOINT_SECONDS])
        self.folder.sweep()
        return removed

    def note_evaluation(self, version: int, metrics: Json) -> None:
        """Record a version's metrics on labels that arrived after it was trained."""
        entry = metrics | {"time": now(), "version": version}
        self.folder.write_json(f"evaluations/{digest(entry)}.json", entry)

    def evaluations(self) -> list[Json]:
        """The noted metrics with their `time` and `version`, oldest first."""
        names = [f"evaluations/{name}" for name in self.folder.names("evaluations") if name.endswith(".json")]
        return sorted(self.folder.read_json(names, time=str, version=int), key=lambda entry: entry["time"])

    def checkpoint(self, key: str) -> Checkpoint:
        from nncore.store.checkpoint import Checkpoint

        return Checkpoint(self.folder, f"checkpoints/{digest(key)}.npz")

    def _numbers(self, under: str, endings: str) -> list[int]:
        matches = map(re.compile(rf"(\d{{6,}})\.({endings})").fullmatch, self.folder.names(under))
        return sorted({int(match[1]) for match in matches if match})

    def _document(self, version: int) -> Json:
        from nncore.store import theta_file

        return theta_file.read_document(self.folder, _theta(version))

    def _written(self, versions: list[int]) -> dict[int, Json]:
        """The summary files of these versions that are there and whole."""
        written = sorted(set(self._numbers("versions", "json")).intersection(versions))
        contents = zip(written, self.folder.read([_summary(version) for version in written]), strict=True)
        found = {version: parsed(data, version=int, created=str, checksum=str) for version, data in contents}
        return {version: summary for version, summary in found.items() if summary}

    def _moves(self, numbers: list[int]) -> list[Json]:
        try:
            return self.folder.read_json([*map(_move, numbers)], time=str, action=str, version=int)
        except Damaged as error:
            raise Damaged(
                f"{error} Or delete it, and choose the champion with `thetapipe models promote`."
            ) from None

    def _log(self) -> list[Json]:
        """The stored entries, after the one that the first commit implies."""
        if not (numbers := self._numbers("versions", "parquet|json")):
            return []
        first = {"time": "", "version": numbers[0], "previous": None}
        with suppress(FileNotFoundError):  # It was pruned, and its summary is damaged.
            first["time"] = self.summary(numbers[0])["created"]
        stored = self._moves(self._numbers("champion", "json"))
        return [first | {"action": "promote", "reason": "the first version"}, *stored]

    def _append(self, decide: Callable[[list[Json]], Json | None]) -> list[Json]:
        """Add the entry that `decide` makes of the log, deciding again after a lost race. Returns the log."""
        self.resolve("latest")
        while True:
            number = max(self._numbers("champion", "json"), default=0) + 1
            log = self._log()
            if (entry := decide(log)) is None:
                return log
            entry = {"time": now(), "previous": log[-1]["version"], **entry}
            with suppress(FileExistsError):
                self.folder.write_json(_move(number), entry, create=True)
                self.folder.sync("champion", "")
                return [*log, entry]


def _summarise(version: int, document: Json) -> Json:
    record = document["record"]
    metrics = record.get("metrics") or {}
    return {
        "version": version,
        "created": document["created"],
        "checksum": document["checksum"],
        "rows": record.get("rows"),
        "layers": record.get("layers"),
        "accuracy": metrics.get("accuracy"),
        "log_loss": metrics.get("log_loss"),
        **{key: metrics[key] for key in ("auc", "flagged", "rmse", "r2") if key in metrics},
        "passed": (record.get("gate") or {}).get("passed"),
    }


def _pruned(log: list[Json]) -> set[int]:
    return {version for entry in log for version in entry.get("removed", [])}


def _rollback_stack(log: list[Json]) -> list[int]:
    """The champions that rollbacks would go back through, the present one last."""
    line: list[int] = []
    for entry in log:
        if entry["action"] == "promote":
            line.append(entry["version"])
        elif entry["action"] == "rollback":
            line = line[:-1] or [entry["version"]]
        else:
            line = [version for version, _ in groupby(v for v in line if v not in entry["removed"])]
    return line
