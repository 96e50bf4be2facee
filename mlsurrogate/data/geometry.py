"""Distances among rows, and the groups that near rows form."""

import numpy as np

from ..core.arrays import Array, blocks

BLOCK_VALUES = 2**19


def squared_distances(a: Array, b: Array) -> Array:
    """From each row of a to each of b, as one product."""
    left = np.hstack([-2 * a, (a * a).sum(axis=1, keepdims=True), np.ones((len(a), 1))])
    right = np.hstack([b, np.ones((len(b), 1)), (b * b).sum(axis=1, keepdims=True)])
    return np.abs(left @ right.T)


def nearest(
    points: Array, rows: Array, count: int = 1, apart: tuple[Array, Array] | None = None
) -> tuple[Array, Array]:
    """The positions (m, count) of each point's nearest rows, and their distances.

    With `apart`, the labels of the points and of the rows, a row of the point's own label is infinitely far.
    """
    count = min(count, len(rows))
    positions = np.empty((len(points), count), dtype=int)
    squares = np.empty((len(points), count))
    # |p - r|^2 = |p|^2 + (p, 1) . (-2 r, |r|^2), and only the product decides which row is nearest.
    left = np.column_stack([points, np.ones(len(points))])
    right = np.vstack([rows.T, np.einsum("ij,ij->i", rows, rows)])
    right[:-1] *= -2
    for block in blocks(len(points), BLOCK_VALUES // len(rows) + 1):
        table = left[block] @ right
        if apart is not None:
            table[apart[0][block, None] == apart[1]] = np.inf
        each = np.arange(len(table))
        for k in range(count):
            positions[block, k] = found = table.argmin(axis=1)
            squares[block, k] = table[each, found]
            table[each, found] = np.inf
    return positions, np.sqrt(np.abs(squares + np.einsum("ij,ij->i", points, points)[:, None]))


def numbered(values: Array) -> Array:
    """Number the distinct values from 0."""
    return np.unique(values, return_inverse=True)[1].ravel()


def firsts(labels: Array) -> Array:
    """Where each label first occurs, in the order of the labels. They are small whole numbers, so no sort is needed."""
    found = np.full(labels.max() + 1, len(labels))
    np.minimum.at(found, labels, np.arange(len(labels)))
    return found[found < len(labels)]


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
    leaders = [firsts(labels)[labels] for labels in map(numbered, partitions)]
    count = len(partitions[0])
    return connected(count, np.tile(np.arange(count), len(partitions)), np.concatenate(leaders))


def spread_out(rows: Array, radius: float, most: int) -> tuple[Array, float]:
    """Some rows from which none lies further than `radius`, or else `most` rows; and how far the furthest lies."""
    chosen = [0]
    distances = np.linalg.norm(rows - rows[0], axis=1)
    while distances.max() > radius and len(chosen) < most:
        chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(rows - rows[chosen[-1]], axis=1))
    return rows[chosen], float(distances.max())
