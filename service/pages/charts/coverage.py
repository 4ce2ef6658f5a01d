"""The picture of how cores and blocks cover an operator's output."""

from tilewright.analytical.model import Coverage
from tilewright.service.pages.charts.plot import Axis, Chart, Plot

_SHADES = 6
_LEAST_BLOCK_PX, _LEAST_LABEL_PX, _DIGIT_PX = 3, 12, 8
_HEADROOM = 1.1


def coverage(cover: Coverage) -> Chart:
    """Draw each part as a box, with thin lines between its blocks where there is room for them."""
    height = max(1, *(each.rows.stop for each in cover.parts)) * (_HEADROOM if cover.is_bars else 1)
    across = Axis(cover.cols_name, 0, max(each.cols.stop for each in cover.parts), whole=True)
    plot = Plot(across, Axis(cover.rows_name, 0, height, whole=True), downwards=not cover.is_bars)
    borders = []
    for rows, cols, group, text, _ in cover.parts:
        plot.box((cols.start, rows.start), (cols.stop, rows.stop), f"cell shade{group % _SHADES}", text)
        if abs(plot.y(cover.block_rows) - plot.y(0)) >= _LEAST_BLOCK_PX:
            borders += [[(cols.start, row), (cols.stop, row)] for row in rows[:: cover.block_rows][1:]]
        if plot.x(cover.block_cols) - plot.x(0) >= _LEAST_BLOCK_PX:
            borders += [[(col, rows.start), (col, rows.stop)] for col in cols[:: cover.block_cols][1:]]
    plot.lines(borders, "blocks")
    for rows, cols, _, _, label in cover.parts:
        width_px, height_px = plot.x(len(cols)) - plot.x(0), plot.y(len(rows)) - plot.y(0)
        if label and width_px >= _DIGIT_PX * len(label) and height_px >= _LEAST_LABEL_PX:
            plot.label((cols.start + len(cols) / 2, rows.start + len(rows) / 2), label, "middle core", dy=3.5)
    return Chart(plot.svg(cover.caption), {}, cover.caption)
