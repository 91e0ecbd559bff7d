"""The stored figures of every experiment and benchmark, to read and plot without running anything."""

from pkm_explore.results.showing import EXPERIMENTS, plot, quoted, table
from pkm_explore.results.stored import DATA, Spread, grouped, runs, spread

__all__ = ["DATA", "EXPERIMENTS", "Spread", "grouped", "plot", "quoted", "runs", "spread", "table"]
