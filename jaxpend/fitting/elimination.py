"""The linear least-squares problem of multiple shooting, solved in time linear in its length.

Segment k's rows read its own start, the next start and the parameters. Orthogonal elimination takes
out one start after the other. Normal equations would square the condition, which stiff joins make
large.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgeqrf  # pyright: ignore[reportAttributeAccessIssue]


def triangle(rows: np.ndarray) -> np.ndarray:
    """Return the square R of a QR factorisation."""
    width = rows.shape[1]
    R = np.zeros((width, width))
    R[: len(rows)] = dgeqrf(rows)[0][:width]
    R[_below_diagonal(width)] = 0
    return R


@functools.cache
def _below_diagonal(width: int) -> np.ndarray:
    return np.tri(width, k=-1, dtype=bool)


class Linearized(NamedTuple):
    """Weighted rows. Their columns are a start, the free parameters, and the residual."""

    data: np.ndarray  # (segments, columns, columns), each segment's samples reduced to a triangle
    joins: np.ndarray  # (segments, size, columns): its end less the next start
    join_weights: np.ndarray  # (segments, size, size); zero at the end of a recording
    priors: np.ndarray  # (rows, columns − size)


class Reduced(NamedTuple):
    R: np.ndarray  # the triangle for the parameters and the residual, with the starts at their best
    starts: np.ndarray  # (segments, size, columns − size): the starts' step is this times (step, 1)


def eliminate(problem: Linearized, damping: np.ndarray) -> Reduced:
    """Eliminate the starts. `damping` weighs each one's step, (segments, size)."""
    count, size, columns = problem.joins.shape
    rest, diagonal = columns - size, np.arange(size)
    # A block's rows are those carried over, the data, the join and the damping.
    blocks = np.zeros((count, 4 * size, size + columns))
    for first, rows in ((size, problem.data[:, :size]), (2 * size, problem.joins)):
        blocks[:, first : first + size, :size] = rows[..., :size]
        blocks[:, first : first + size, 2 * size :] = rows[..., size:]
    blocks[:, 2 * size : 3 * size, size : 2 * size] = -problem.join_weights
    blocks[:, 3 * size + diagonal, diagonal] = damping
    upper, carried = np.triu(np.ones(blocks.shape[1:])), np.zeros((size, columns))
    for block in blocks:
        block[:size, :size], block[:size, 2 * size :] = carried[:, :size], carried[:, size:]
        block[:] = dgeqrf(block)[0] * upper
        carried = block[size : 2 * size, size:]

    others = [problem.data[:, size:, size:], blocks[:, 2 * size :, 2 * size :]]
    others = [x.reshape(-1, rest) for x in others]
    R = triangle(np.vstack([*others, carried[:, size:], problem.priors]))
    solved = -np.linalg.solve(blocks[:, :size, :size], blocks[:, :size, size:])
    starts, following = solved[..., size:], np.zeros((size, rest))
    for start, coupling in zip(starts[::-1], solved[::-1, :, :size], strict=True):
        start += coupling @ following
        following = start
    return Reduced(R, starts)
