"""Distances among rows, and the groups that near rows form."""

import numpy as np

from ..core.arrays import Array, blocks

BLOCK_VALUES = 2**19


def squared_distances(a: Array, b: Array) -> Array:
    table = (-2 * a) @ b.T
    table += (a * a).sum(axis=1)[:, None]
    table += (b * b).sum(axis=1)
    return np.abs(table, out=table)


def nearest(
    points: Array, rows: Array, count: int = 1, apart: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """The positions (m, count) of each point's nearest rows, and their distances.

    With `apart`, the labels of the points and of the rows, a row of the point's own label is infinitely far.
    """
    count = min(count, len(rows))
    positions, squares = np.empty((len(points), count), dtype=int), np.empty((len(points), count))
    for block in blocks(len(points), BLOCK_VALUES // len(rows) + 1):
        table = squared_distances(points[block], rows)
        if apart is not None:
            table[apart[0][block, None] == apart[1]] = np.inf
        each = np.arange(len(table))
        for k in range(count):
            positions[block, k] = found = table.argmin(axis=1)
            squares[block, k] = table[each, found]
            table[each, found] = np.inf
    return positions, np.sqrt(squares)


def numbered(values: Array) -> Array:
    """Number the distinct values from 0."""
    return np.unique(values, return_inverse=True)[1].ravel()


def connected(count: int, first: Array, second: Array) -> Array:
    """Number the connected parts of the graph on `count` rows whose edges join first[i] and second[i]."""
    root = np.arange(count)
    while (differ := root[first] != root[second]).any():
        ends = root[first[differ]], root[second[differ]]
        np.minimum.at(root, np.maximum(*ends), np.minimum(*ends))
        while ((jumped := root[root]) != root).any():
            root = jumped
    return numbered(root)


def merged(*partitions: Array) -> Array:
    """The finest partition that parts no group of any of these."""
    firsts = [np.unique(labels, return_index=True)[1][numbered(labels)] for labels in partitions]
    count = len(partitions[0])
    return connected(count, np.tile(np.arange(count), len(partitions)), np.concatenate(firsts))


def spread_out(rows: Array, radius: float, most: int) -> tuple[Array, float]:
    """Some rows from which none lies further than `radius`, or else `most` rows; and how far the furthest lies."""
    chosen = [0]
    distances = np.linalg.norm(rows - rows[0], axis=1)
    while distances.max() > radius and len(chosen) < most:
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(rows - rows[chosen[-1]], axis=1))
    return rows[chosen], float(distances.max())
