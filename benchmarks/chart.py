"""Draws a table as bars, one panel for each column."""

_COLOURS = "#2456a6", "#9aa4b5", "#d3d8e0"
_PANEL, _BAR = 200, 130


def chart(headings, rows):
    parts = [f'<text x="10" y="{58 + 28 * line}">{row[0]}</text>' for line, row in enumerate(rows)]
    for column, heading in enumerate(headings[1:], 1):
        left, most = 90 + _PANEL * (column - 1), max(row[column] or 0 for row in rows)
        parts.append(f'<text x="{left}" y="26" font-weight="bold">{heading}</text>')
        for line, row in enumerate(rows):
            if value := row[column]:
                top, width = 43 + 28 * line, round(_BAR * value / most)
                parts.append(f'<rect x="{left}" y="{top}" width="{width}" height="20" fill="{_COLOURS[line]}"/>')
                parts.append(f'<text x="{left + width + 6}" y="{top + 15}">{value:,.0f}</text>')
    size = f'width="{90 + _PANEL * (len(headings) - 1)}" height="{54 + 28 * len(rows)}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([opening, f'<rect {size} fill="#fff"/>', *parts, "</svg>", ""])
