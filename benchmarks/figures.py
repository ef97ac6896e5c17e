"""What a part of the benchmark yields, and how its samples are taken and shown."""

import re
from statistics import median
from typing import NamedTuple


class Block(NamedTuple):
    """Markdown for the place in the docs that is marked with its name."""

    name: str
    text: str


class Chart(NamedTuple):
    """An SVG file in the docs."""

    name: str
    text: str


class Goal(NamedTuple):
    """A figure that the project holds itself to. Goals are printed, and are not part of the docs."""

    label: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def is_met(self):
        return self.value >= self.at_least if self.at_most is None else self.value <= self.at_most

    @property
    def text(self):
        bound = f"at least {self.at_least}" if self.at_most is None else f"at most {self.at_most}"
        return f"{self.label:72}{self.value:8.2f}   {'meets' if self.is_met else 'MISSES'} {bound}"


def table(name, header, rows):
    """The first column has labels and the others have figures. None leaves a cell empty."""

    def line(cells):
        return "| " + " | ".join(cell if isinstance(cell, str) else number(cell) for cell in cells) + " |"

    return Block(name, "\n".join([line(header), "|---|" + "--:|" * (len(header) - 1), *map(line, rows)]))


def number(value):
    """With two digits that count, or all those before the point."""
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 9.95 else f"{value:.1f}" if abs(value) >= 0.995 else f"{value:.2g}"


def spread(values):
    """The median, with the range in brackets."""
    return f"{number(median(values))} ({number(min(values))} to {number(max(values))})"


def in_turns(rounds, contestants):
    """The samples of each function. They take short turns, so that a change in the machine's speed hits them all."""
    samples = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, take in contestants.items():
            samples[name].append(take())
    return samples


def field(samples, name):
    """One field of each contestant's samples."""
    return {contestant: [getattr(each, name) for each in taken] for contestant, taken in samples.items()}


def ratio(above, below):
    """The median of the ratios within each round."""
    return median(one / other for one, other in zip(above, below, strict=True))


def with_blocks(page, blocks):
    """The page, with the text of each block between the marks that have its name."""
    texts = dict(blocks)
    marked = r"(<!-- figures: ([\w-]+) -->\n).*?(<!-- end -->)"
    return re.sub(marked, lambda found: f"{found[1]}\n{texts[found[2]]}\n\n{found[3]}", page, flags=re.DOTALL)
