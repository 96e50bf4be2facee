"""The maps that are worth a try for each column, and the normalizers that go with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..core import Column, Map, Normalizer, Ranges, Transform, natural_scale
from ..core.arrays import Array
from ..core.columns import NORMALIZATION_MODES
from ..core.kinds import Level
from ..core.maps import Asinh, Direct, Log, Logit, NegLog, OffsetLog, Square, is_tail
from ..core.normalizers import is_constant
from ..data.settings import Settings

WIDE = 120  # inputs beyond which there are too many to try maps, or Levenberg-Marquardt, on all of them
DOUBLED = 6  # inputs up to which a network may read each both with and without a log
DOUBLED_ROWS = 500  # that this needs for each input; with fewer, the further weights cost as much as they gain
WARP_LEVELS = 4  # values that an input needs for its warp to be more than a guess


@dataclass(frozen=True)
class Scaling:
    """The normalisation settings of one side."""

    shift: str
    scale: str
    per_feature: bool

    @classmethod
    def of(cls, settings: Settings, side: str) -> "Scaling":
        shift, scale, each = (
            getattr(settings, f"{side}_{key}") for key in ("shifting", "scaling", "normalize_per_feature")
        )
        return cls(shift or "mean", scale or "std", each is None or bool(each))

    @property
    def physical(self) -> bool:
        """Whether the columns weigh by their physical size."""
        return not self.per_feature or self.scale == "none"

    def imposed(self, p: Array) -> Map | None:
        """The one map that all open columns of p must share, if these settings imply one."""
        if self.shift == self.scale == "none":
            return Direct()
        if self.per_feature:
            return None
        # Columns that merely differ in size must keep that difference, so most must span decades on their own.
        spans = [not isinstance(natural_scale(c[~np.isnan(c)]), Direct) for c in p.T[:: p.shape[1] // 200 + 1]]
        return natural_scale(p[~np.isnan(p)]) if np.mean(spans) > 0.5 else Direct()

    def transform(
        self, p: Array, columns: Sequence[int], maps: Sequence[Map], given: Mapping[int, Column]
    ) -> Transform:
        """Normalize these columns of the table p under their maps. A column's own setting wins."""
        plain = Transform.identity(np.array(columns, dtype=int))
        t = Transform(plain.columns, tuple(maps), plain.normalizer).mapped(p)
        fitted = Normalizer.fit(t, self.shift, self.scale, self.per_feature) if t.size else plain.normalizer
        for i, column in ((i, given[j]) for i, j in enumerate(columns) if j in given):
            if column.locked:
                fitted.shift[i], fitted.scale[i] = column.x_mean, column.x_std
            elif column.normalization_mode:
                own = Normalizer.fit(t[:, [i]], *NORMALIZATION_MODES[column.normalization_mode])
                fitted.shift[i], fitted.scale[i] = own.shift[0], own.scale[0]
        return Transform(plain.columns, tuple(maps), fitted)


@dataclass(frozen=True, eq=False)
class Features:
    """Every mapped input that a head may read, and the subsets worth a probe. The first is the cheap rule's."""

    transform: Transform
    subsets: tuple[Array, ...]
    warps: Array  # the features that a member may warp: those of which the user fixed nothing

    @cached_property
    def wide(self) -> bool:
        first = self.transform.select(self.subsets[0])
        levels = np.array([isinstance(m, Level) for m in first.maps], dtype=bool)
        return bool(len(np.unique(first.columns[~levels])) + levels.sum() > WIDE)

    def on_columns_of(self, subset: Array, others: Array) -> Array:
        """The features of `subset` that read an input which one of the `others` reads too."""
        columns = self.transform.columns
        return subset[np.isin(columns[subset], columns[others])]

    @classmethod
    def of(cls, transform: Transform, warps: Array) -> "Features":
        return cls(transform, (np.arange(len(transform)),), warps)


def input_features(x: Array, ranges: Ranges, given: Mapping[int, Column], settings: Settings, probe: bool) -> Features:
    """Offer each input under the map that its sampling suggests and, to `probe`, also with and without a log."""
    scaling = Scaling.of(settings, "inputs")
    keep_all = not settings.disconnect_inputs_if_possible or settings.layers is not None
    columns = np.flatnonzero(~is_constant(x) | keep_all).tolist()
    encoded = _encoded(x, ranges, columns)
    columns = [j for j in columns if not ranges.kind(j).encodings]
    numbers = [j for j in range(x.shape[1]) if not ranges.kind(j).encodings]
    sampled = np.vstack([x[:10_000], ranges.quiet_low.clip(ranges.low), ranges.high])[:, numbers]
    imposed = scaling.imposed(sampled) if numbers else None
    position: dict[tuple[int, Map], int] = {}
    options, bold = [], []
    for j in columns:
        p, reach = x[:10_000, j], (ranges.quiet_low[j], ranges.quiet_high[j])
        if j in given and given[j].maptype != "auto":
            maps = [given[j].map_for(x[:, j])] * 4
        elif imposed is not None or (len(columns) > WIDE and p.min() <= 0 <= p.max()):
            maps = [imposed or Direct()] * 4
        else:
            maps = _input_maps(p, ranges.low[j], ranges.high[j], reach)
        if not probe or len(columns) > WIDE:
            maps = maps[:1] * 4
        options.append([position.setdefault((j, m), len(position)) for m in maps])
        if maps[2] != maps[1]:
            bold.append(options[-1][2])
    natural, logs, bold_logs, direct = np.array(options, dtype=int).reshape(-1, 4).T
    both = np.union1d(bold_logs, direct) if len(columns) <= min(DOUBLED, len(x) / DOUBLED_ROWS) else natural
    always = len(position) + np.arange(len(encoded))
    subsets = {s.tobytes(): np.append(s, always) for s in (natural, logs, bold_logs, direct, both)}
    transform = scaling.transform(x, [j for j, _ in position], [m for _, m in position], given)
    # A warp needs values of about unit size.
    usual = scaling.per_feature and "none" not in (scaling.shift, scaling.scale)
    free = usual and settings.layers is None and len(columns) <= WIDE
    warps = np.array([free and _may_warp(x[:10_000, j], given.get(j)) for j, _ in position], dtype=bool)
    steep = np.isin(np.arange(len(position)), bold)  # a warp would make these explode just outside the samples
    warps = np.append(warps & ~steep, np.zeros(len(encoded), dtype=bool))
    return Features(Transform.joined([transform, encoded]), tuple(subsets.values()), warps)


def _encoded(x: Array, ranges: Ranges, columns: list[int]) -> Transform:
    """The indicators of the categories among these columns, and the sine and cosine of the angles.

    The entries of one input share a scale. So all levels start equally far apart, and a circle stays round.
    """
    parts = [Transform.identity(np.empty(0, dtype=int))]
    for j in columns:
        if maps := tuple(ranges.kind(j).encodings):
            plain = replace(Transform.identity(np.full(len(maps), j)), maps=maps)
            t = plain.mapped(x[:10_000])
            scale = 1.0 if ranges.kind(j).values or is_constant(t).all() else t.std(axis=0).max()
            normalizer = Normalizer(t.mean(axis=0), np.full(len(maps), scale))
            parts.append(replace(plain, normalizer=normalizer))
    return Transform.joined(parts)


def _may_warp(p: Array, column: Column | None) -> bool:
    fixed = column is not None and column.maptype != "auto"
    return not fixed and len(np.unique(p)) >= WARP_LEVELS


def _input_maps(p: Array, low: float, high: float, reach: tuple[float, float]) -> list[Map]:
    """The natural map, a log where that is safe, a log wherever one can be, and no map.

    A plain log is safe only if zero lies well beyond where further samples may fall. Otherwise it gets an offset,
    so that it stays finite at zero.
    """
    direct, values = Direct(), np.unique(np.append(p, [low, high]))
    if len(values) < 3:
        return [direct] * 4
    if low < 0 < high:
        return [natural_scale(values)] * 3 + [direct]
    sizes = np.sort(np.abs(values))
    near, far, middle = sizes[0], sizes[-1], float(np.median(sizes))
    crowded = middle - near < 0.27 * (far - near)  # as when sampled evenly in the log
    tail = sizes[min(4, len(sizes) - 1)] - near
    by_decades = crowded and near > 0 and abs(np.log(middle / near) / np.log(far / near) - 0.5) < 0.15
    log = Log() if high > 0 else NegLog()
    if near > 0 and (by_decades or near > max(1.5 * tail, 0.02 * far)) and log.accepts(np.array(reach)).all():
        return [log if crowded and far > 4 * near else direct, log, log, direct] if far > 1.05 * near else [direct] * 4
    if len(values) < WARP_LEVELS:  # too few to tell one map from another
        return [direct] * 4
    soft = Asinh(0.1 * middle) if high <= 0 else OffsetLog(0.1 * middle)
    natural = soft if middle - near < 0.12 * (far - near) else direct
    return [natural, natural, OffsetLog(0.02 * near) if low > 0 else natural, direct]


def output_maps(p: Array) -> list[Map]:
    """The maps to try for an output, its natural scale first."""
    natural, (low, middle, high) = natural_scale(p), np.quantile(p, [0, 0.5, 1])
    maps: list[Map] = [natural]
    sizes = np.abs(p[p != 0])
    if is_tail(p):
        return maps
    if not isinstance(natural, Direct):
        # A sum of simple terms may span decades too. Far below its largest value, its digits would be lost.
        maps += [Direct()] if sizes.max() < 1e8 * sizes.min() else []
    elif low > 0 and high > 1.05 * low:
        maps.append(Log())
    elif high < 0 and low < 1.05 * high:
        maps.append(NegLog())
    elif sizes.size and sizes.max() > 10 * np.median(np.abs(p)):
        maps.append(Asinh(max(float(np.median(sizes)), 1e-3 * sizes.max())))
    if isinstance(natural, Direct) and 0 <= low < 0.2 * middle and high < 1e100:
        maps.append(Square())
    if low > 0 and 0.9 < high < 1 and middle > 1e-6:
        maps.append(Logit())
    return maps
