"""Draws the benchmark's comparisons with stock PAPI as an SVG bar chart."""

from html import escape

from rows import figure

LABEL_WIDTH = 330
BAR_WIDTH = 330
ROW_HEIGHT = 46
COLOURS = {"stock PAPI": "#9aa0a6", "cuptie": "#1a73e8"}


def draw(comparisons: list[tuple[str, str, float, float]]) -> str:
    """Each comparison is a title, a unit, stock's median and cuptie's. Rows are scaled apart."""
    width, height = LABEL_WIDTH + BAR_WIDTH + 150, ROW_HEIGHT * len(comparisons) + 44
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        ' font-family="sans-serif" font-size="12">',
        f'<rect width="{width}" height="{height}" fill="white"/>',
        '<text x="10" y="20" font-weight="bold">'
        "Medians; shorter is better. Each row has its own scale.</text>",
    ]
    for row, (title, unit, *medians) in enumerate(comparisons):
        top = 38 + row * ROW_HEIGHT
        parts.append(f'<text x="10" y="{top + 21}">{escape(title)}</text>')
        for bar, ((who, colour), median) in enumerate(zip(COLOURS.items(), medians, strict=True)):
            y, length = top + 17 * bar, max(1, round(BAR_WIDTH * median / max(medians)))
            parts += [
                f'<rect x="{LABEL_WIDTH}" y="{y}" width="{length}" height="15" fill="{colour}"/>',
                f'<text x="{LABEL_WIDTH + length + 6}" y="{y + 12}">'
                f"{who}: {figure(median)} {escape(unit)}</text>",
            ]
    return "\n".join([*parts, "</svg>\n"])
