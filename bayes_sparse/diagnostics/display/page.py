"""Pieces of a self-contained HTML page. Every piece escapes the text that it is given."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from html import escape
from math import floor, log10
from typing import Any

import pandas as pd

# Even if escaping failed somewhere, the browser would run and fetch nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
# A notebook holds other output too, so these rules apply only inside one element.
_STYLE = """
.bayes-sparse dl { display: grid; grid-template-columns: max-content 1fr; gap: .1em 1.5em }
.bayes-sparse dt { opacity: .7; font-weight: 400; float: none; width: auto }
.bayes-sparse dd { margin: 0; font-weight: 600; float: none; width: auto }
.bayes-sparse h2 { font-size: 1.2em; margin: 1.2em 0 .4em; border-bottom: 1px solid #8884 }
.bayes-sparse .scroll { overflow-x: auto }
.bayes-sparse table { border-collapse: collapse; font-variant-numeric: tabular-nums;
                      font-size: .875em; overflow-wrap: normal; margin-left: 0 }
.bayes-sparse th, .bayes-sparse td { padding: .2em .55em; text-align: right;
                                     border-bottom: 1px solid #8884 }
.bayes-sparse thead { background: #8881 }
.bayes-sparse td:not(.text) { white-space: nowrap }
.bayes-sparse .text { text-align: left }
.bayes-sparse .warnings { list-style: none; padding: 0 }
.bayes-sparse .warnings li { background: #fc03; border-left: 4px solid #d4a72c;
                             padding: .3em .8em; margin: .3em 0 }
"""
_PAGE_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
       max-width: 64rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { margin-bottom: 0; line-height: 1.2 }
h1 + p, figcaption { color: #59636e }
.figures { display: flex; flex-wrap: wrap; gap: 1em; margin-top: 1em }
figure { flex: 1 1 20em; max-width: 32em; margin: 0 }
figure.wide { flex-basis: 100%; max-width: none }
figcaption { font-size: .9em }
img { max-width: 100%; max-height: 56em }
@page { margin: 15mm }
@media print {
  body { font-size: 9pt; max-width: none; margin: 0; padding: 0 }
  .bayes-sparse .scroll { overflow: visible }
  h2, h2 + p { break-after: avoid }
  tr, figure, li, dl { break-inside: avoid }
}
"""


def document(title: str, subtitle: str, body: Iterable[str]) -> str:
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title>\n<style>{_STYLE}{_PAGE_STYLE}</style>",
            '</head>\n<body class="bayes-sparse">',
            f"<h1>{escape(title)}</h1>{paragraph(subtitle)}",
            *body,
            "</body>\n</html>\n",
        ]
    )


def fragment(title: str, body: Iterable[str]) -> str:
    """For a notebook's cell."""
    parts = [f"<style>{_STYLE}</style>", f"<p><code>{escape(title)}</code></p>", *body]
    return "\n".join(['<div class="bayes-sparse">', *parts, "</div>"])


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def facts(values: Mapping[str, str]) -> str:
    pairs = (f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in values.items())
    return f"<dl>{''.join(pairs)}</dl>"


def warnings(messages: Iterable[str]) -> str:
    return f'<ul class="warnings">{"".join(f"<li>{escape(m)}</li>" for m in messages)}</ul>'


def table(rows: pd.DataFrame) -> str:
    """Words stand to the left of their column, and numbers to the right."""
    is_text = [any(isinstance(x, str) for x in column) for _, column in rows.items()]

    def line(tag: str, values: Iterable[object]) -> str:
        styles = (' class="text"' * each for each in is_text)
        cells = (f"<{tag}{s}>{_cell(x)}</{tag}>" for s, x in zip(styles, values, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    head = line("th", (str(name).replace("_", " ") for name in rows))
    body = "\n".join(line("td", row) for row in rows.astype(object).itertuples(index=False))
    return f'<div class="scroll"><table><thead>{head}</thead>\n<tbody>{body}</tbody></table></div>'


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, float) and 1e-6 < abs(value - 1) < 0.005:  # As a ratio for one dollar is.
        return f"{value:.{1 - floor(log10(abs(value - 1)))}f}"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.3g}"
    return escape(str(value))


def figure(png: bytes, caption: str, *, wide: bool = False) -> str:
    style, text = ' class="wide"' if wide else "", escape(caption)
    image = f'<img alt="{text}" src="data:image/png;base64,{b64encode(png).decode()}">'
    return f"<figure{style}>{image}<figcaption>{text}</figcaption></figure>"


def side_by_side(figures: Iterable[str]) -> str:
    return f'<div class="figures">{"".join(figures)}</div>'
