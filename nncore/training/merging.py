"""The members as the one network that is saved, pruned where that makes scoring quicker and leaves the loss as it is."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from nncore.network.block import Block
from nncore.network.ensemble import Ensemble, averaged
from nncore.network.propagation import logits
from nncore.network.pruning import WIDTHS, pruned, work
from nncore.network.theta import Network
from nncore.training.examples import Examples

#: Pruning may cost this share of the loss, but never more than the second share of what averaging gains.
OF_LOSS, OF_GAIN = 0.0005, 0.1
#: It is fitted to at most so many rows, and needs at least so many.
MOST_ROWS, FEWEST_ROWS = 8192, 200
#: Its time grows with the square of a layer's width, so an ensemble with a wider layer stays whole.
WIDEST = 1024
#: A pruned ensemble must take less than this share of the work of the whole.
WORTHWHILE = 0.8


def merged(members: Sequence[Network], rows: Examples, loss: float, gain: float) -> tuple[Network, Ensemble]:
    """`loss` is that of the ensemble on new rows, and `gain` what averaging has saved of it."""
    whole, hidden = averaged(members), members[0].sizes[1:-1]
    if gain > 0 and hidden and WIDTHS[0] < min(whole.sizes[1:-1]) and max(whole.sizes[1:]) <= WIDEST:
        smaller = rows.first(partial(_pruned, members, min(OF_LOSS * loss / gain, OF_GAIN)))
        if smaller:
            return smaller, Ensemble.of(members, gain, pruned=True)
    return whole, Ensemble.of(members, gain)


def _pruned(members: Sequence[Network], share: float, rows: Block) -> Network | None:
    """Averaging gains in proportion to the members' variance, and an error in z⁽ᴸ⁾ costs at the same rate."""
    if len(x := rows[:MOST_ROWS]) < FEWEST_ROWS:
        return None
    variance = np.var([logits(member, x[: MOST_ROWS // 4]) for member in members], axis=0).mean()
    smaller = pruned(averaged(members), x, share * float(variance))
    quickest = Ensemble.of(members, 0, pruned=True).skipping_zeros(smaller)
    return smaller if work(quickest, x) < WORTHWHILE * len(members) * work(members[0], x) else None
