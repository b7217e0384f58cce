"""The optimization steps: a race of candidates, then the chosen one to its end; in a time limit, saved at intervals."""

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
from nncore.training.problem import Problem

SOONEST_SAVE, LATEST_SAVE = 2.0, 300.0
#: Default shapes race with so many members, for so many steps.
PILOT_MEMBERS, PILOT_STEPS = 2, 5
#: A later default shape is slower to score, so it must lower the out-of-fold loss by this share to be chosen.
LEAST_LEAD = 0.004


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
    """The user's candidates race by successive halving: the worse half is dropped, and the rest go twice as far.

    Default shapes race as pilots of a few members, and the whole ensemble is then trained in the winner's shape.
    With a time column, the winner is also trained on the earlier rows alone, as a backtest.
    """

    def __init__(
        self, problem: Problem, earlier: Problem | None, shapes: list[list[int]], started: float, run: Run
    ) -> None:
        lams: list[float | None] = [*problem.settings.lam] or [None]
        if len(shapes) * len(lams) > 1 and not problem.validation_rows:
            raise UserError(
                "A search needs validation rows to choose by. Give one `hidden` and one `lambda`."
            )
        self.piloted = len(shapes) > 1 and not problem.settings.hidden
        count = PILOT_MEMBERS if self.piloted else None
        self.candidates = [
            Candidate(h, lam, problem.descent(h, lam, count)) for h, lam in product(shapes, lams)
        ]
        for candidate in self.candidates if self.piloted else ():
            candidate.descent.trail = []
        self.rung = PILOT_STEPS if self.piloted else max(2 * self.candidates[0].descent.stopping.patience, 6)
        #: Once the race is decided: the descent whose Θ is saved, and the backtest's if there is one.
        self.chosen: list[Descent] = []
        self.problem, self.earlier, self.run = problem, earlier, run
        self.deadline = started + (problem.settings.time_limit or math.inf)
        self.began, self.saving = time.monotonic(), 0.0

    @property
    def done(self) -> bool:
        return self._next() is None

    @property
    def leader(self) -> Candidate:
        def rank(candidate: Candidate) -> tuple[bool, float]:
            handicap = 1 + LEAST_LEAD * (self.piloted and candidate is not self.candidates[0])
            return candidate.dropped, candidate.descent.loss * handicap

        return min(self.candidates, key=rank)

    def resume(self, checkpoint: Checkpoint | None) -> None:
        if checkpoint and (saved := checkpoint.load()):
            self._restore(*saved)
            step = (self.chosen or [self.leader.descent])[0].progress
            self.run.warn(f"An interrupted training goes on from step {step:g}.")

    def advance(self, checkpoint: Checkpoint | None) -> None:
        """Take steps until it is time to save them, and save them unless the search is done."""
        until = time.monotonic() + pause(time.monotonic() - self.began, self.saving)
        while descent := self._next():
            descent.advance()
            last = descent.history[-1]
            detail = f"cost {last['cost']:.4f}" + (
                f", validation {last['validation']:.4f}" if descent.validated else ""
            )
            self.run.progress("Training", descent.progress, descent.stopping.most, detail)
            if time.monotonic() >= until:
                break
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
                "validation": c.descent.loss if c.descent.validated else None,
                "best": c is self.leader,
            }
            for c in self.candidates
            if c.descent.best
        ]

    def _next(self) -> Descent | None:
        """Whose turn it is. Past the time limit, only one that has no Θ to keep yet."""
        late = time.monotonic() > self.deadline
        if not self.chosen:
            if not late and (racing := self._racing()):
                return racing
            self._choose()
        return next((d for d in self.chosen if not d.best or not (late or d.finished)), None)

    def _racing(self) -> Descent | None:
        while len(alive := [c for c in self.candidates if not c.dropped]) > 1:
            if not (going := [c.descent for c in alive if not c.descent.finished]):
                break
            if len((behind := min(going, key=lambda descent: len(descent.history))).history) < self.rung:
                return behind
            if self.piloted:
                break
            for candidate in sorted(alive, key=lambda c: c.descent.loss)[(len(alive) + 1) // 2 :]:
                candidate.dropped, candidate.descent.states = True, []
            self.rung *= 2
        return None

    def _choose(self) -> None:
        leader, trail = self.leader, self.leader.descent.trail
        for candidate in self.candidates:
            candidate.dropped, candidate.descent.trail = candidate is not leader, None
        self.chosen = [leader.descent]
        if len(leader.descent.members) < len(self.problem.folds):
            self.chosen = [self.problem.descent(leader.hidden, leader.lam)]
            self.chosen[0].replay = trail or []
        self.chosen += [self.earlier.descent(leader.hidden, leader.lam)] if self.earlier else []

    def _descents(self) -> list[Descent]:
        return list(dict.fromkeys([*(candidate.descent for candidate in self.candidates), *self.chosen]))

    def _saved(self) -> tuple[Arrays, dict[str, Any]]:
        arrays = {
            f"{k}.{n}": leaf
            for k, descent in enumerate(self._descents())
            for n, leaf in enumerate(leaves([descent.best or [], descent.states]))
        }
        dropped, histories = [c.dropped for c in self.candidates], [d.history for d in self._descents()]
        return arrays, {
            "rung": self.rung,
            "dropped": dropped,
            "chosen": bool(self.chosen),
            "histories": histories,
        }

    def _restore(self, arrays: Arrays, rest: dict[str, Any]) -> None:
        self.rung = rest["rung"]
        for candidate, dropped in zip(self.candidates, rest["dropped"], strict=True):
            # The steps before the checkpoint are gone, so the pilot's members will take them again.
            candidate.dropped, candidate.descent.trail = dropped, None
        if rest["chosen"]:
            self._choose()
        for k, (descent, history) in enumerate(zip(self._descents(), rest["histories"], strict=True)):
            saved, end = (
                [leaf for name, leaf in arrays.items() if name.startswith(f"{k}.")],
                2 + len(descent.members),
            )
            descent.history = history
            if saved:
                descent.best = Best(saved[0].item(), saved[1].item(), saved[2:end])
            if saved[end:]:
                descent.states = refilled(
                    [m.optimizer.init(m.objective) for m in descent.members], saved[end:]
                )
