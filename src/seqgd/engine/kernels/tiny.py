"""Steps on a packed task of two classes that is too small to fill a vector."""

from seqgd.engine.kernels.jit import inlined
from seqgd.engine.kernels.layout import LANES
from seqgd.engine.kernels.slopes import EXPONENTIAL, LOGISTIC, SERIES, exp, pull, weighed
from seqgd.utils.arrays import Floats

_Terms = tuple[bool, Floats, Floats, float]
"""This says whether the steps are free of terms and row weights, and then gives the decay, the
shift and the strength of the proximal term."""

ROOM = 3 * LANES
"""`steps` needs this many numbers of scratch."""

_SMALL_MOVE = 2.0**-7
"""For a move d below this, the series for e^d may stop at d⁶: the next term is under 1e-18."""
_TWO_ROW_STEPS = 64
"""After this many steps the margins are taken from the weights again, to shed their rounding."""


def fits(rows: int, columns: int, loss: int) -> bool:
    """Say whether these loops know the loss, and are faster than vectors on a task this size."""
    few = rows == 2 or (rows <= LANES and rows * columns <= 20)
    return few and loss in (LOGISTIC, EXPONENTIAL)


@inlined
def steps(
    Zt: Floats,
    rows: int,
    w: Floats,
    delta: Floats,
    count: int,
    loss: int,
    step_size: float,
    terms: _Terms,
    room: Floats,
) -> None:
    """Take `count` steps from w + δ on the block `Zt`, updating δ."""
    if terms[0] and rows == 2:
        _two_row_steps(Zt, w, delta, count, loss, step_size)
    else:
        _few_row_steps(Zt, rows, w, delta, count, loss, step_size, terms, room)


@inlined
def _moved_pull(margin: float, power: float, d: float, loss: int) -> float:
    """Return the pull at a margin u + s·d, given `power` e^(s·u). s is 1 if logistic, or else −1.

    In a tiny task each step waits for the last one's exp. Late in a run the move d is small, and
    a short series gives e^d to the last digit.
    """
    if abs(d) < _SMALL_MOVE:
        d2 = d * d
        high = (SERIES[4] + SERIES[5] * d) + SERIES[6] * d2
        power *= ((1.0 + d) + d2 * (SERIES[2] + SERIES[3] * d)) + (d2 * d2) * high
        return 1.0 / (1.0 + power) if loss == LOGISTIC else power
    return float(pull(margin + d if loss == LOGISTIC else margin - d, loss))


@inlined
def _two_row_steps(
    Zt: Floats, w: Floats, delta: Floats, count: int, loss: int, step_size: float
) -> None:
    """Take plain steps on two rows, whose margins and Gram matrix stay in registers."""
    sign = 1.0 if loss == LOGISTIC else -1.0
    for done in range(0, count, _TWO_ROW_STEPS):
        u0 = u1 = d0 = d1 = g00 = g01 = g11 = 0.0
        for j in range(len(w)):
            z0, z1, rate = Zt[j, 0], Zt[j, 1], sign * step_size
            u0, u1 = u0 + z0 * w[j], u1 + z1 * w[j]
            d0, d1 = d0 + sign * z0 * delta[j], d1 + sign * z1 * delta[j]
            g00, g01, g11 = g00 + rate * z0 * z0, g01 + rate * z0 * z1, g11 + rate * z1 * z1
        power0, power1, total0, total1 = exp(sign * u0), exp(sign * u1), 0.0, 0.0
        for _ in range(min(_TWO_ROW_STEPS, count - done)):
            p0, p1 = _moved_pull(u0, power0, d0, loss), _moved_pull(u1, power1, d1, loss)
            d0, d1 = d0 + g00 * p0 + g01 * p1, d1 + g01 * p0 + g11 * p1
            total0, total1 = total0 + p0, total1 + p1
        for j in range(len(w)):
            delta[j] += step_size * (Zt[j, 0] * total0 + Zt[j, 1] * total1)


@inlined
def _few_row_steps(
    Zt: Floats,
    rows: int,
    w: Floats,
    delta: Floats,
    count: int,
    loss: int,
    step_size: float,
    terms: _Terms,
    room: Floats,
) -> None:
    """Step in scalar loops, since on so few rows a vector loop costs more than it saves."""
    plain, decay, shift, proximal = terms
    sign = 1.0 if loss == LOGISTIC else -1.0
    for i in range(rows):
        margin = 0.0
        for j in range(len(w)):
            margin += Zt[j, i] * w[j]
        room[LANES + i], room[2 * LANES + i] = margin, exp(sign * margin)
    for _ in range(count):
        for i in range(rows):
            d = 0.0
            for j in range(len(w)):
                d += (sign * Zt[j, i]) * delta[j]
            p = _moved_pull(room[LANES + i], room[2 * LANES + i], d, loss)
            room[i] = p if plain else weighed(p, Zt[-1, i])
        for j in range(len(w)):
            moved = delta[j]
            if not plain:
                moved -= step_size * (decay[j] * (w[j] + moved) + shift[j] + proximal * moved)
            for i in range(rows):
                moved += (step_size * Zt[j, i]) * room[i]
            delta[j] = moved
