"""The optimization steps: one candidate or several, within a time limit, saved at intervals."""

import math
import time
from dataclasses import dataclass
from itertools import product
from typing import Any

from nncore.errors import UserError
from nncore.optimize.descent import Best, Descent
from nncore.optimize.interface import leaves, refilled
from nncore.run import Run
from nncore.store.checkpoint import Arrays, Checkpoint
from nncore.training.defaults import Problem

SOONEST_SAVE, LATEST_SAVE = 2.0, 300.0


def pause(elapsed: float, saving: float) -> float:
    """The seconds until the next save: a tenth of the time so far, and long enough that saving costs little."""
    return max(min(elapsed / 10, LATEST_SAVE), SOONEST_SAVE, 20 * saving)


@dataclass(eq=False)
class Candidate:
    hidden: list[int]
    lam: float | None
    descent: Descent
    dropped: bool = False


class Search:
    """Successive halving: all take a few steps, the worse half is dropped, and the rest go twice as far."""

    def __init__(self, problem: Problem, shapes: list[list[int]], started: float, run: Run) -> None:
        lams: list[float | None] = [*problem.settings.lam] or [None]
        if len(shapes) * len(lams) > 1 and not problem.validation.rows:
            raise UserError(
                "A search needs validation rows to choose by. Give one `hidden` and one `lambda`."
            )
        self.candidates = [Candidate(h, lam, problem.descent(h, lam)) for h, lam in product(shapes, lams)]
        self.deadline = started + (problem.settings.time_limit or math.inf)
        self.rung = max(2 * self.candidates[0].descent.stopping.patience, 6)
        self.problem, self.run, self.began, self.saving = problem, run, time.monotonic(), 0.0

    @property
    def done(self) -> bool:
        return self._next() is None

    def resume(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint and (saved := checkpoint.load()):
            self._restore(*saved)
            self.run.warn(f"An interrupted training goes on from step {self.leader.descent.progress:g}.")

    def advance(self, checkpoint: Checkpoint | None) -> None:
        """Take steps until it is time to save them, and save them unless the search is done."""
        self._advance(pause(time.monotonic() - self.began, self.saving))
        if checkpoint and not self.done:
            began = time.monotonic()
            checkpoint.save(*self._saved())
            self.saving = time.monotonic() - began

    def report(self) -> list[dict[str, Any]]:
        return [
            {
                "hidden": c.hidden,
                "lambda": c.descent.best.lam,
                "steps": c.descent.progress,
                "validation": c.descent.loss if c.descent.validate else None,
                "best": c is self.leader,
            }
            for c in self.candidates
            if c.descent.best
        ]

    @property
    def leader(self) -> Candidate:
        return min(self.candidates, key=lambda c: (c.dropped, c.descent.loss))

    def _next(self) -> Candidate | None:
        """Whose turn it is."""
        if time.monotonic() > self.deadline and self.leader.descent.best:
            return None
        while True:
            alive = [c for c in self.candidates if not c.dropped]
            if not (going := [c for c in alive if not c.descent.finished]):
                return None
            behind = min(going, key=lambda c: len(c.descent.history))
            if len(alive) == 1 or len(behind.descent.history) < self.rung:
                return behind
            for candidate in sorted(alive, key=lambda c: c.descent.loss)[(len(alive) + 1) // 2 :]:
                candidate.dropped, candidate.descent.state = True, None
            self.rung *= 2

    def _advance(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while candidate := self._next():
            descent = candidate.descent
            descent.advance()
            last = descent.history[-1]
            detail = f"cost {last['cost']:.4f}" + (
                f", validation {last['validation']:.4f}" if descent.validate else ""
            )
            self.run.progress("Training", descent.progress, descent.stopping.most, detail)
            if time.monotonic() >= until:
                return

    def _saved(self) -> tuple[Arrays, dict[str, Any]]:
        arrays = {
            f"{k}.{n}": leaf
            for k, c in enumerate(self.candidates)
            for n, leaf in enumerate(leaves([part for part in (c.descent.best, c.descent.state) if part]))
        }
        return arrays, {
            "rung": self.rung,
            "candidates": [(c.dropped, c.descent.history) for c in self.candidates],
        }

    def _restore(self, arrays: Arrays, rest: dict[str, Any]) -> None:
        self.rung = rest["rung"]
        for k, (candidate, (dropped, history)) in enumerate(
            zip(self.candidates, rest["candidates"], strict=True)
        ):
            descent, saved = (
                candidate.descent,
                [leaf for name, leaf in arrays.items() if name.startswith(f"{k}.")],
            )
            candidate.dropped, descent.history = dropped, history
            if saved:
                descent.best = Best(saved[0], saved[1].item(), saved[2].item())
            if saved[3:]:
                descent.state = refilled(descent.optimizer.init(descent.objective), saved[3:])
