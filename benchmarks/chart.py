"""Rates as a bar chart, in SVG."""

_LABELS, _BARS, _ROW = 230, 390, 30


def bar_chart(title, rates):
    height = _ROW * len(rates) + 50
    shapes = [
        f'<rect width="700" height="{height}" fill="#fff"/>',
        f'<text x="12" y="24" font-weight="bold">{title}</text>',
    ]
    for row, (name, rate) in enumerate(sorted(rates.items(), key=lambda item: item[1])):
        top, width = 40 + row * _ROW, _BARS * rate / max(rates.values())
        colour = "#2563eb" if name.startswith("Envoi") else "#9ca3af"
        shapes += [
            f'<text x="{_LABELS - 8}" y="{top + 16}" text-anchor="end">{name}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{width:.0f}" height="22" fill="{colour}"/>',
            f'<text x="{_LABELS + width + 6:.0f}" y="{top + 16}">{rate:,.0f}</text>',
        ]
    style = 'font-family="sans-serif" font-size="14" fill="#111"'
    return "\n".join(
        [f'<svg xmlns="http://www.w3.org/2000/svg" width="700" height="{height}" {style}>', *shapes, "</svg>\n"]
    )
