"""Text for people: summaries, shown as text or as HTML, and labels and numbers as they read in a message."""

import html
import math
import textwrap
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

MOST_ROWS = 12
_WIDTH = 88
_LONGEST_LABEL = 36


class Grid(NamedTuple):
    """A table whose first `labels` columns are text and whose others are numbers."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    caption: str = ""
    labels: int = 1
    title: str = ""  # above the table, where the caption is below


class Summary(str):
    """The text of a summary. A notebook shows it as HTML."""

    _html: str

    @classmethod
    def of(cls, title: str, facts: dict[str, str], grids: Sequence[Grid], notes: Sequence[str]) -> "Summary":
        summary = cls(_as_text(title, facts, grids, notes))
        summary._html = _as_html(title, facts, grids, notes)
        return summary

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self._html


class Summarised:
    """A result that shows as its summary."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def label(value: Any) -> str:
    """On one line, and of bounded length. The middle goes, since long names often differ only at the end."""
    text = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    text = "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
    return text if len(text) <= _LONGEST_LABEL else f"{text[:12]}...{text[15 - _LONGEST_LABEL :]}"


def labels(values: Iterable[Any], count: int, most: int = 8, show: Callable[[Any], str] = label) -> str:
    names = ", ".join(show(value) for value, _ in zip(values, range(most), strict=False))
    return names if count <= most else f"{names} and {count - most:,} more"


def shown(value: Any) -> str:
    """As the user would type it."""
    if isinstance(value, tuple):
        return f"({', '.join(map(shown, value))})"
    text = repr(value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value)
    return text if len(text) <= 80 else text[:77] + "..."


def type_name(value: Any) -> str:
    return type(value).__name__


def listed(values: Sequence[Any] | Any, most: int = 8) -> str:
    return labels(values[:most], len(values), most, shown)


def number(value: float, digits: int = 4) -> str:
    if math.isnan(value):
        return "-"
    if 10**digits <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value:#.{digits}g}".rstrip(".") if value and math.isfinite(value) else f"{value + 0:g}"


def p_value(log_pvalue: float) -> str:
    """Also one that is too small for a float."""
    if not -math.inf < log_pvalue < -700:
        return number(math.exp(log_pvalue), 3)
    return f"{Decimal(log_pvalue).exp():.2e}" if log_pvalue > -1e6 else f"exp({log_pvalue:.3g})"


def amount(value: float) -> str:
    """A count, which weights can make fractional."""
    return f"{value:,.0f}" if value == round(value) and value < 1e18 else number(value, 6)


def span(low: float, high: float, digits: int = 3) -> str:
    """With enough digits to tell the ends apart."""
    if math.isnan(low):
        return "-"
    while digits < 12 and low != high and number(low, digits - 1) == number(high, digits - 1):
        digits += 1
    return f"{number(low, digits)} to {number(high, digits)}"


def _as_text(title: str, facts: dict[str, str], grids: Sequence[Grid], notes: Sequence[str]) -> str:
    indent = max(map(len, facts)) + 2
    lines = [_wrapped(value, name.ljust(indent)) for name, value in facts.items()]
    return "\n\n".join([title, "\n".join(lines), *map(_grid_text, grids), *map(_wrapped, notes)])


def _wrapped(text: str, lead: str = "") -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False)


def _grid_text(grid: Grid) -> str:
    rows = [grid.header, *grid.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.ljust(width) if column < grid.labels else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
    return "\n".join([_wrapped(grid.title)] * bool(grid.title) + lines + [_wrapped(grid.caption)] * bool(grid.caption))


def _as_html(title: str, facts: dict[str, str], grids: Sequence[Grid], notes: Sequence[str]) -> str:
    about = "".join(f"<tr>{_cell('th', name, True)}{_cell('td', value, True)}</tr>" for name, value in facts.items())
    parts = [f"<p><b>{html.escape(title)}</b></p>", f"<table>{about}</table>", *map(_grid_html, grids)]
    parts += [f"<p>{html.escape(note)}</p>" for note in notes]
    # The classes keep a notebook from reading dollar signs in labels as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore" style="max-width:48em">{"".join(parts)}</div>'


def _grid_html(grid: Grid) -> str:
    def line(tag: str, row: Sequence[str]) -> str:
        return f"<tr>{''.join(_cell(tag, cell, column < grid.labels) for column, cell in enumerate(row))}</tr>"

    body = "".join(line("td", row) for row in grid.rows)
    table = f'<table style="margin-top:1em"><thead>{line("th", grid.header)}</thead><tbody>{body}</tbody></table>'
    title = f"<p><b>{html.escape(grid.title)}</b></p>" if grid.title else ""
    return title + table + (f"<p><small>{html.escape(grid.caption)}</small></p>" if grid.caption else "")


def _cell(tag: str, text: str, is_label: bool) -> str:
    style = f"text-align:{'left' if is_label else 'right'};padding:0.15em 0.6em;vertical-align:top"
    style += "" if is_label and tag == "td" else ";white-space:nowrap"
    return f'<{tag} style="{style}">{html.escape(text)}</{tag}>'
