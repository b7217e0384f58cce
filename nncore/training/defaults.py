"""The defaults of training, from the shape of the data: the members, the layers and the optimizer."""

import numpy as np

from nncore.features.encoder import Encoder
from nncore.features.numbers import Numbers
from nncore.features.split import FOLDS
from nncore.features.target import Target
from nncore.network.theta import count_parameters
from nncore.optimize import projection
from nncore.optimize.evidence import WIDEST_COVARIANCE, Group
from nncore.spec import Train

#: Sparse inputs join the head while it has at most so many inputs, as a round's work grows with their cube.
HEAD_INPUTS = 700
#: With more sparse inputs than this, each hidden unit costs much memory, and depth gains nothing.
MANY_SPARSE = 20_000
#: The members together go over about so many ordinary rows in an epoch, and hold at most so many parameters.
ENSEMBLE_ROWS, ENSEMBLE_PARAMETERS = 500_000, 4_000_000
#: An ordinary row has up to so many dense inputs or classes. A wider one counts as several.
ORDINARY_WIDTH = 50
#: With fewer rows, two folds cannot tell two shapes apart.
RACE_ROWS = 1000


def default_hidden(encoder: Encoder, target: Target, m: float) -> list[int]:
    """Wider for more classes, more rows and more dense inputs; narrower where each unit costs much memory."""
    if encoder.width - encoder.dense_width > MANY_SPARSE:
        return [int(np.clip(4 * target.units, 32, 256 if encoder.width < 200_000 else 32)) // 32 * 32]
    width = 32 * np.sqrt(target.units) * max(1, m / 100_000) ** 0.2 * (1.25 if target.units > 1 else 1)
    width *= max(1, min(encoder.dense_width / 128, m / 8000, 6))
    return [int(min(-(-width // 32) * 32, 1024))]


def default_members(settings: Train, encoder: Encoder, target: Target, rows: int) -> int:
    """Averaging gains most on small tables, where it also costs least. A network that the user describes is single."""
    if settings.members or settings.hidden or settings.lam or settings.optimizer not in ("auto", "whitened"):
        return settings.members or 1
    work = (
        rows * max(1, (encoder.dense_width + target.units) / ORDINARY_WIDTH)
        + min(encoder.dense_width, WIDEST_COVARIANCE) ** 3 / 2000
    )
    parameters = count_parameters([encoder.width, *default_hidden(encoder, target, rows), target.units])
    affordable = min(FOLDS, ENSEMBLE_ROWS / work, ENSEMBLE_PARAMETERS / parameters)
    return 1 << (max(int(affordable), 1).bit_length() - 1)


def default_shapes(encoder: Encoder, target: Target, rows: int, m: float, members: int) -> list[list[int]]:
    """The hidden layers that race, the quickest to score first."""
    [width] = default_hidden(encoder, target, m)
    narrow = encoder.dense_width < projection.WIDE and encoder.width - encoder.dense_width <= MANY_SPARSE
    return [[width], [max(width, 64), width]] if narrow and members > 1 and rows >= RACE_ROWS else [[width]]


def head_groups(encoder: Encoder) -> list[Group]:
    """Each dense input, then the sparse inputs of as many whole features as fit."""
    groups, size = [Group(1)] * encoder.dense_width, min(encoder.dense_width, projection.WIDE)
    for feature in encoder.features if encoder.dense_width <= WIDEST_COVARIANCE else ():
        size += feature.sparse_width
        if size > HEAD_INPUTS or feature.spec.kind == "text":
            break
        if isinstance(feature, Numbers):
            groups += [Group(len(knots), ordered=True) for knots in feature.knots if knots]
            groups += [Group(1)] * len(feature.gaps)
        elif feature.spec.kind == "sparse":
            groups += [Group(1)] * feature.sparse_width
        else:
            groups.append(Group(feature.sparse_width))
    return groups


def optimizer_name(settings: Train, hidden: list[int]) -> str:
    """The logistic unit with a given λ is a convex problem, whose one answer L-BFGS finds exactly."""
    if settings.optimizer != "auto":
        return settings.optimizer
    return "lbfgs" if not hidden and settings.lam else "whitened"
