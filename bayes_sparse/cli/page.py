"""Pieces of a self-contained HTML page. Every piece escapes the text that it is given."""

from base64 import b64encode
from collections.abc import Iterable, Mapping
from html import escape

import pandas as pd

# Even if escaping failed somewhere, the browser would run and fetch nothing.
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
       max-width: 62rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { margin-bottom: 0; line-height: 1.2 }
h2 { margin-top: 2rem; border-bottom: 1px solid #d1d9e0 }
h1 + p, figcaption, dt { color: #59636e }
dl { display: grid; grid-template-columns: max-content 1fr; gap: .1rem 1.5rem }
dd { margin: 0; font-weight: 600 }
.scroll { overflow: auto; max-height: 32rem }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: .2rem .8rem; text-align: right; border-bottom: 1px solid #d1d9e0 }
th { position: sticky; top: 0; background: #f6f8fa }
tr > :first-child { text-align: left }
.figures { display: flex; flex-wrap: wrap; gap: 1rem; margin-top: 1rem }
figure { flex: 1 1 24rem; max-width: 32rem; margin: 0 }
figure.wide { flex-basis: 100%; max-width: none }
figcaption { font-size: .9rem }
img { max-width: 100%; max-height: 48rem }
.warnings li { background: #fff8c5; padding: .3rem .8rem; margin: .3rem 0 }
.warnings { list-style: none; padding: 0 }
"""


def document(title: str, subtitle: str, body: Iterable[str]) -> str:
    return "\n".join(
        [
            '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n</head>\n<body>",
            f"<h1>{escape(title)}</h1>{paragraph(subtitle)}",
            *body,
            "</body>\n</html>\n",
        ]
    )


def heading(text: str) -> str:
    return f"<h2>{escape(text)}</h2>"


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def facts(values: Mapping[str, str]) -> str:
    pairs = (f"<dt>{escape(name)}</dt><dd>{escape(text)}</dd>" for name, text in values.items())
    return f"<dl>{''.join(pairs)}</dl>"


def warnings(messages: Iterable[str]) -> str:
    return f'<ul class="warnings">{"".join(f"<li>{escape(m)}</li>" for m in messages)}</ul>'


def table(columns: Mapping[str, object]) -> str:
    frame = (
        pd.DataFrame(columns, dtype=object)
        .fillna("")
        .rename(columns=lambda name: name.replace("_", " "))
    )
    html = frame.to_html(index=False, border=0, na_rep="", float_format="{:.4g}".format)
    return f'<div class="scroll">{html}</div>'


def figure(png: bytes, caption: str, *, wide: bool = False) -> str:
    style, text = ' class="wide"' if wide else "", escape(caption)
    image = f'<img alt="{text}" src="data:image/png;base64,{b64encode(png).decode()}">'
    return f"<figure{style}>{image}<figcaption>{text}</figcaption></figure>"


def side_by_side(figures: Iterable[str]) -> str:
    return f'<div class="figures">{"".join(figures)}</div>'
