"""The optimization steps: one candidate or several, within a time limit, saved at intervals."""

import math
import time
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

from nncore.errors import UserError
from nncore.optimize.descent import Descent
from nncore.optimize.interface import State
from nncore.run import Run
from nncore.store.checkpoint import Checkpoint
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
        self.run = run

    def finish(self, checkpoint: Checkpoint | None) -> Candidate:
        if checkpoint and (saved := checkpoint.load()):
            self._restore(*saved)
            self.run.warn(f"An interrupted training goes on from step {self._leader.descent.progress:g}.")
        began, saving = time.monotonic(), 0.0
        while self._next():
            seconds = pause(time.monotonic() - began, saving)
            self.run.stage(
                "optimize", partial(self._advance, seconds), f"from step {self._leader.descent.progress:g}"
            )
            if checkpoint and self._next():
                saving = time.monotonic()
                checkpoint.save(*self._saved())
                saving = time.monotonic() - saving
        if not self._leader.descent.finished:
            self.run.warn("The time limit was reached. The best model so far is kept.")
        self.run.progress("Training", 1, 1)
        return self._leader

    def report(self) -> list[dict[str, Any]]:
        return [
            {
                "hidden": c.hidden,
                "lambda": float(c.descent.best["lambda"]),
                "steps": c.descent.progress,
                "validation": c.descent.loss if c.descent.validate else None,
                "best": c is self._leader,
            }
            for c in self.candidates
            if c.descent.best
        ]

    @property
    def _leader(self) -> Candidate:
        return min(self.candidates, key=lambda c: (c.dropped, c.descent.loss if c.descent.best else math.inf))

    def _next(self) -> Candidate | None:
        """Whose turn it is."""
        if time.monotonic() > self.deadline and self._leader.descent.best:
            return None
        while True:
            alive = [c for c in self.candidates if not c.dropped]
            if not (going := [c for c in alive if not c.descent.finished]):
                return None
            behind = min(going, key=lambda c: len(c.descent.history))
            if len(alive) == 1 or len(behind.descent.history) < self.rung:
                return behind
            for candidate in sorted(alive, key=lambda c: c.descent.loss)[(len(alive) + 1) // 2 :]:
                candidate.dropped, candidate.descent.state = True, {}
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

    def _saved(self) -> tuple[State, dict[str, Any]]:
        arrays = {
            f"{k}.{part}.{name}": array
            for k, c in enumerate(self.candidates)
            for part in ("state", "best")
            for name, array in getattr(c.descent, part).items()
        }
        return arrays, {
            "rung": self.rung,
            "candidates": [(c.dropped, c.descent.history) for c in self.candidates],
        }

    def _restore(self, arrays: State, rest: dict[str, Any]) -> None:
        self.rung = rest["rung"]
        for candidate, (dropped, history) in zip(self.candidates, rest["candidates"], strict=True):
            candidate.dropped, candidate.descent.history = dropped, history
        for key, array in arrays.items():
            k, part, name = key.split(".")
            getattr(self.candidates[int(k)].descent, part)[name] = array
