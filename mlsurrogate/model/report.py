"""What a build found: each output's error on unseen rows, and how each head came about."""

from dataclasses import dataclass

import numpy as np

from ..core.arrays import Array
from ..core.text import LISTED, Tabular, listing


@dataclass(frozen=True)
class HeadReport:
    """One head in words."""

    serves: str
    maps: str
    network: str
    links: int
    seconds: float
    reason: str  # why its search stopped


@dataclass(frozen=True, eq=False, repr=False)
class Report(Tabular):
    """`error` is RMSE / std on the named scale, and `rmse` is physical; both have one entry an output.

    A classifier has one entry: `error` is its share of wrong labels, and `rmse` that of its probabilities.
    """

    names: tuple[str, ...]
    scales: tuple[str, ...]
    error: Array
    rmse: Array
    heads: tuple[HeadReport, ...] = ()
    validation: str = ""
    seconds: float = 0.0
    finished: bool = True
    disconnected: tuple[str, ...] = ()  # inputs that no head reads
    suspect_rows: tuple[int, ...] = ()  # rows that look like failed runs, counted from 0
    notes: tuple[str, ...] = ()
    history: tuple[tuple[int, float], ...] = ()  # links and overall error after each round
    derivatives: int = 0  # that the build was given

    @property
    def links(self) -> int:
        return sum(head.links for head in self.heads)

    @property
    def overall(self) -> float:
        """The error of the worst output, which is what `target_error` bounds."""
        return float(np.max(self.error))

    def tables(self) -> list[list[list[str]]]:
        shown = range(len(self.names)) if len(self.names) <= LISTED else np.argsort(-self.error)[: LISTED // 4]
        outputs = [[self.names[j], f"{self.error[j]:.2e}", self.scales[j], f"{self.rmse[j]:.3g}"] for j in shown]
        if len(self.names) > LISTED:
            outputs.append(
                [f"median of {len(self.names)}", f"{np.median(self.error):.2e}", "", f"{np.median(self.rmse):.3g}"]
            )
        heads = [[h.serves, h.network, str(h.links), f"{h.seconds:.1f}", h.reason, h.maps] for h in self.heads]
        if len(self.names) > LISTED and len(rest := self.heads[LISTED // 4 :]) > 1:  # a field's lesser heads
            links, seconds = sum(h.links for h in rest), sum(h.seconds for h in rest)
            heads[LISTED // 4 :] = [[f"and {len(rest)} more", "", str(links), f"{seconds:.1f}", "", ""]]
        return [
            [["output", "error", "scale", "rmse"], *outputs],
            [["head", "network", "links", "seconds", "stopped", "maps"], *heads],
        ]

    def remarks(self) -> list[str]:
        state = "" if self.finished else "UNFINISHED: "
        lines = [f"{state}{self.links} links in {self.seconds:.1f} s. Validation: {self.validation}."]
        if self.derivatives:
            lines.append(f"Derivatives given: {self.derivatives}. A row that was left out took its own with it.")
        if self.disconnected:
            lines.append(f"Disconnected inputs: {listing(self.disconnected)}.")
        if self.suspect_rows:
            lines.append(f"Rows that look like failed runs, counted from 0: {listing(self.suspect_rows)}.")
        return [*lines, *self.notes]
