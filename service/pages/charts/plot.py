"""SVG elements, and a frame with two labelled axes."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from markupsafe import Markup, escape

Point = tuple[float, float]


def element(name: str, *children: str, css: str = "", tip: str = "", **attributes: object) -> Markup:
    """Return an SVG element, escaping all that is not an element. `tip` shows under the pointer."""
    written = "".join(
        f' {key.replace("_", "-")}="{f"{value:.1f}" if isinstance(value, float) else escape(value)}"'
        for key, value in (({"class": css} if css else {}) | attributes).items()
    )
    inside = "".join(map(escape, (element("title", tip), *children) if tip else children))
    return Markup(f"<{name}{written}>{inside}</{name}>")


class Chart(NamedTuple):
    svg: Markup
    legend: dict[str, str]
    """The CSS class of each kind of mark, by its name."""
    caption: str = ""


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    log: bool = False
    whole: bool = False
    """Whether only whole numbers make sense on it."""
    names: Sequence[str] = ()
    """In place of numbers: the lanes, each one unit wide."""

    def share(self, value: float) -> float:
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def ticks(self, most: int) -> list[tuple[float, str]]:
        if self.names:
            return [(lane + 0.5, name) for lane, name in enumerate(self.names)]
        if self.log:
            powers = range(math.ceil(math.log10(self.low)), math.floor(math.log10(self.high)) + 1)
            roomy = len(powers) < 2 or 3 * math.log10(self.high / self.low) <= most
            steps = (1, 2, 5) if roomy else (1,)
            values = [step * 10.0**power for power in (powers.start - 1, *powers) for step in steps]
            values = [each for each in values if self.low <= each <= self.high]
            values = values[:: math.ceil(len(values) / most) or 1]
        else:
            rough = max((self.high - self.low) / most, float(self.whole))
            unit = 10.0 ** math.floor(math.log10(rough))
            step = unit * next(each for each in (1, 2, 5, 10) if unit * each >= rough * 0.999)
            values = [step * n for n in range(math.ceil(self.low / step), math.floor(self.high / step) + 1)]
        return [(each, f"{each:,.10g}") for each in values]


class Plot:
    """A frame that takes marks in its axes' units. With `downwards`, y grows as a matrix's rows do."""

    _LEFT, _RIGHT, _TOP, _BOTTOM = 68, 26, 10, 42

    def __init__(
        self, x: Axis, y: Axis, width: int = 480, height: int = 300, downwards: bool = False
    ) -> None:
        self._x, self._y, self._downwards = x, y, downwards
        self._width, self._height = width, height
        self._across, self._up = width - self._LEFT - self._RIGHT, height - self._TOP - self._BOTTOM
        self.marks: list[Markup] = []

    def x(self, value: float) -> float:
        return self._LEFT + self._across * self._x.share(value)

    def y(self, value: float) -> float:
        share = self._y.share(value)
        return self._TOP + self._up * (share if self._downwards else 1 - share)

    def lines(self, lines: Iterable[Iterable[Point]], css: str) -> None:
        moves = ("M" + "L".join(f"{self.x(x):.1f} {self.y(y):.1f}" for x, y in line) for line in lines)
        self.marks.append(element("path", css=f"line {css}", d="".join(moves)))

    def box(self, start: Point, end: Point, css: str, tip: str = "") -> None:
        x, (y, bottom) = self.x(start[0]), sorted((self.y(start[1]), self.y(end[1])))
        width = max(0.3, self.x(end[0]) - x)
        self.marks.append(element("rect", css=css, tip=tip, x=x, y=y, width=width, height=bottom - y))

    def dot(self, point: Point, css: str, tip: str, radius: float = 5.0) -> None:
        self.marks.append(
            element("circle", css=css, tip=tip, cx=self.x(point[0]), cy=self.y(point[1]), r=radius)
        )

    def label(self, point: Point, text: str, css: str, dy: float = 0.0) -> None:
        self.marks.append(element("text", text, css=css, x=self.x(point[0]), y=self.y(point[1]) + dy))

    def svg(self, description: str) -> Markup:
        left, top, bottom = self._LEFT, self._TOP, self._TOP + self._up
        grid, texts = [], []
        for value, text in self._x.ticks(self._across // 65):
            grid.append(f"M{self.x(value):.1f} {top}V{bottom + 4}")
            texts.append(element("text", text, css="middle", x=self.x(value), y=bottom + 17))
        for value, text in self._y.ticks(self._up // 35):
            grid.append("" if self._y.names else f"M{left - 4} {self.y(value):.1f}h{self._across + 4}")
            texts.append(element("text", text, css="end", x=left - 7, y=self.y(value) + 4))
        turned = f"translate(12 {top + self._up // 2}) rotate(-90)"
        return element(
            "svg",
            element("path", css="line grid", d="".join(grid)),
            element("rect", css="frame", x=left, y=top, width=self._across, height=self._up),
            *self.marks,
            *texts,
            element("text", self._x.title, css="middle title", x=left + self._across // 2, y=bottom + 36),
            element("text", self._y.title, css="middle title", transform=turned),
            css="chart",
            viewBox=f"0 0 {self._width} {self._height}",
            role="img",
            aria_label=description,
        )
