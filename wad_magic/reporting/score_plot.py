"""The score curve as a PNG, which Jupyter shows even in an untrusted notebook."""

import io

from PIL import Image, ImageDraw, ImageFont

from wad_magic.descriptions.scores import compute_spread
from wad_magic.journal.scoreboard import ScorePoint

_WIDTH_PIXELS = 1280
_HEIGHT_PIXELS = 480
# The edges of the plot area, in pixels.
_LEFT_X = 150
_RIGHT_X = _WIDTH_PIXELS - 60
_TOP_Y = 110
_BOTTOM_Y = _HEIGHT_PIXELS - 70
_DENSE_POINT_COUNT = 80  # From this count, the markers are smaller.

_SCORE_COLOR = "#1976d2"
_FAILED_COLOR = "#d32f2f"
_BEST_COLOR = "#2e7d32"
_SPREAD_COLOR = "#b0c4d8"
_GRID_COLOR = "#dddddd"
_LABEL_COLOR = "#555555"
_TITLE_COLOR = "#222222"
_LEGEND_COLORS = {
    "score": _SCORE_COLOR,
    "standard deviation": _SPREAD_COLOR,
    "check failed": _FAILED_COLOR,
    "best": _BEST_COLOR,
}


def render_score_plot(points: list[ScorePoint], best: ScorePoint | None, title: str) -> bytes:
    """Return a PNG of the non-empty `points`, with `best` highlighted."""
    plot = _ScorePlot(points)
    plot.draw_axes()
    plot.draw_header(title)
    plot.draw_points(best)
    buffer = io.BytesIO()
    plot.image.save(buffer, "PNG")
    return buffer.getvalue()


class _ScorePlot:
    """An image whose axes span the turns of `points`, and their values with error bars."""

    def __init__(self, points: list[ScorePoint]) -> None:
        self.image = Image.new("RGB", (_WIDTH_PIXELS, _HEIGHT_PIXELS), "white")
        self._canvas = ImageDraw.Draw(self.image)
        self._font = ImageFont.load_default(22)
        self._points = points
        self._error_bars = []
        for point in points:
            spread = compute_spread(point.evaluation) or 0.0
            self._error_bars.append((point.turn, point.value - spread, point.value + spread))
        self._min_value = min(low for _, low, _ in self._error_bars)
        self._max_value = max(high for _, _, high in self._error_bars)
        self._first_turn = points[0].turn
        self._last_turn = points[-1].turn

    def draw_axes(self) -> None:
        for value in {self._min_value, self._max_value}:
            y = self._compute_y(value)
            self._canvas.line([(_LEFT_X, y), (_RIGHT_X, y)], _GRID_COLOR, 2)
            self._canvas.text((_LEFT_X - 20, y), f"{value:.5g}", _LABEL_COLOR, self._font, "rm")
        for turn in {self._first_turn, self._last_turn}:
            position = (self._compute_x(turn), _BOTTOM_Y + 40)
            self._canvas.text(position, f"turn {turn}", _LABEL_COLOR, self._font, "mm")

    def draw_header(self, title: str) -> None:
        """Draw `title` and the legend."""
        self._canvas.text((_LEFT_X, 24), title, _TITLE_COLOR, self._font, "lm")
        x = float(_LEFT_X)
        for label, color in _LEGEND_COLORS.items():
            self._canvas.circle((x + 8, 64), 8, color)
            self._canvas.text((x + 24, 64), label, _LABEL_COLOR, self._font, "lm")
            x += self._canvas.textlength(label, self._font) + 60

    def draw_points(self, best: ScorePoint | None) -> None:
        """Draw the error bars, the curve and the markers."""
        for turn, low, high in self._error_bars:
            x = self._compute_x(turn)
            ends = [(x, self._compute_y(low)), (x, self._compute_y(high))]
            self._canvas.line(ends, _SPREAD_COLOR, 6)
        self._canvas.line([self._locate_point(point) for point in self._points], _SCORE_COLOR, 2)
        radius = 6 if len(self._points) < _DENSE_POINT_COUNT else 3
        for point in self._points:
            color = _SCORE_COLOR if point.is_eligible else _FAILED_COLOR
            self._canvas.circle(self._locate_point(point), radius, color)
        if best:
            self._canvas.circle(self._locate_point(best), 11, _BEST_COLOR)

    def _locate_point(self, point: ScorePoint) -> tuple[float, float]:
        return self._compute_x(point.turn), self._compute_y(point.value)

    def _compute_x(self, turn: int) -> float:
        turn_range = (self._last_turn - self._first_turn) or 1
        return _LEFT_X + (_RIGHT_X - _LEFT_X) * (turn - self._first_turn) / turn_range

    def _compute_y(self, value: float) -> float:
        value_range = self._max_value - self._min_value
        fraction = (value - self._min_value) / value_range if value_range > 0 else 0.5
        return _BOTTOM_Y - (_BOTTOM_Y - _TOP_Y) * fraction
