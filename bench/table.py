"""Markdown tables, printed a row at a time as the figures come."""

import math

LABEL_WIDTH = 60
CELL_WIDTH = 10


def figure(value: float) -> str:
    """A count in full, and anything else to three significant digits."""
    if isinstance(value, int) or value == 0:
        return f"{value:,.0f}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def ratio(above: float, below: float) -> str:
    return f"{above / below:.1f}" if below else "-"


def row(label: str, *cells: str) -> None:
    print("|", " | ".join([label.ljust(LABEL_WIDTH), *(c.rjust(CELL_WIDTH) for c in cells)]), "|", flush=True)


def head(label: str, *columns: str) -> None:
    print()
    row(label, *columns)
    row("-" * LABEL_WIDTH, *["-" * (CELL_WIDTH - 1) + ":"] * len(columns))


def growth(small: dict[str, float], large: dict[str, float]) -> None:
    """A row for each cost at two sizes."""
    for label, cost in small.items():
        row(label, figure(cost), figure(large[label]), ratio(large[label], cost))
