"""Markdown in which users' text stays text, and the same as a page that needs no other file."""

import base64
import html
import re
from collections.abc import Iterable, Sequence

#: These keep a report on thousands of columns or classes readable, and small enough for an artifact.
MAX_TABLE_ROWS, MAX_CELL_CHARACTERS, MAX_LINE_CHARACTERS = 50, 300, 2000

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title><style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 58rem; margin: 2rem auto; padding: 0 1rem }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: .2rem 1.2rem .2rem 0; border-bottom: 1px solid #ddd; text-align: left }}
p, td, li, pre {{ overflow-wrap: anywhere }} img {{ max-width: 100% }}
pre {{ white-space: pre-wrap; background: #f3f3f3; padding: .5rem .8rem }}
blockquote {{ margin: 1rem 0; padding: .1rem 1rem; border-left: 4px solid #c62828; background: #fdf1f0 }}
blockquote > * {{ margin: .4rem 0 }} hr {{ margin: 3rem 0 }}
</style></head><body>
{body}</body></html>
"""


def escape(value: object, most: int = MAX_LINE_CHARACTERS) -> str:
    """One line that no Markdown reader takes for markup, HTML or the edge of a cell."""
    text = re.sub(r"[\s\x00-\x1f\x7f-\x9f]+", " ", str(value)).strip()
    text = text if len(text) <= most else text[: most - 1] + "…"
    # Prefect's UI makes links of addresses even when they are escaped, unless a word joiner is in the way.
    text = re.sub(r"(?i)www(?=\.)|https?(?=:)|\w(?=@\S+\.)", "\\g<0>\u2060", text)
    return re.sub(r"[!-/:-@\[-`{-~]", lambda found: "\\" + found[0], text)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table, cut short if it is long; nothing if it has no rows."""
    if not (rows := list(rows)):
        return ""
    shown = [header, *rows[:MAX_TABLE_ROWS]]
    lines = ["| " + " | ".join(escape(cell, MAX_CELL_CHARACTERS) for cell in row) + " |" for row in shown]
    rest = f"\n\nAnd {len(rows) - MAX_TABLE_ROWS:,} more." if len(rows) > MAX_TABLE_ROWS else ""
    return "\n".join([lines[0], "|" + " --- |" * len(header), *lines[1:]]) + rest


def code(command: str) -> str:
    """A block that can be copied as it is; nothing if it is empty."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", command)), default=0))
    shown = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", command)
    return f"{fence}\n{shown}\n{fence}" if command else ""


def image(about: str, png: bytes) -> str:
    return f"![{about}](data:image/png;base64,{base64.b64encode(png).decode()})"


def section(title: str, *parts: str, level: int = 3) -> str:
    """A heading and its parts; nothing if all of them are empty."""
    return "\n\n".join([f"{'#' * level} {escape(title)}", *filter(None, parts)]) if any(parts) else ""


def as_page(title: str, markdown: str) -> str:
    from markdown_it import MarkdownIt

    body = MarkdownIt("commonmark", {"html": False}).enable("table").render(markdown)
    return _PAGE.format(title=html.escape(title), body=body)
