"""Formats a table as Markdown and as LaTeX."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby

from xview_tf.evaluation.candidates import METHOD_KINDS
from xview_tf.evaluation.tables import Cell, Table

# An underscore inside a word has no meaning in Markdown.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])")
_LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\, LaTeX reads [ and * as its arguments
    "*": "{*}",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "†": r"\dag{}",
    "–": "--",
    "--": "-{}-",
}
_LATEX_SYNTAX = re.compile("|".join(map(re.escape, _LATEX_ESCAPES)))


def format_markdown(table: Table, notes: Sequence[str] = ()) -> str:
    """Return the table with its title and footnotes, followed by `notes` as a list."""
    header, *rows = _format_cells(table, _escape_markdown, "**{}**")
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    separator = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = []
    for name, *values in (header, separator, *rows):
        cells = [name.ljust(widths[0]), *map(str.rjust, values, widths[1:], strict=True)]
        lines.append(f"| {' | '.join(cells)} |")
    paragraphs = [f"### {_escape_markdown(table.title)}", "\n".join(lines), *map(_escape_markdown, table.footnotes)]
    if notes:
        paragraphs.append("\n".join(f"- {_escape_markdown(note)}" for note in notes))
    return "\n\n".join(paragraphs) + "\n"


def format_latex(table: Table, notes: Sequence[str] = ()) -> str:
    """Return a `table*` environment for booktabs, after `notes` as comments. The footnotes are in the caption."""
    header, *rows = (" & ".join(cells) + r" \\" for cells in _format_cells(table, _escape_latex, r"\textbf{{{}}}"))
    sections = ["method" if row.kind in METHOD_KINDS else row.kind for row in table.rows]
    body = []
    for _, section_rows in groupby(zip(sections, rows, strict=True), key=lambda item: item[0]):
        body += [r"\midrule", *(row for _, row in section_rows)]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}.",
        *(f"% {_escape_latex(note)}" for note in notes),
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_escape_latex(' '.join([f'{table.title}.', *table.footnotes]))}}}",
        r"\smallskip",  # The standard classes put no space under a caption.
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'r' * len(table.labels)}}}",
        *(r"\toprule", header, *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _format_cells(table: Table, escape: Callable[[str], str], bold_template: str) -> list[list[str]]:
    """Return the escaped text of the header and of each row."""

    def format_cell(cell: Cell) -> str:
        text = escape(f"{cell.value}†" if cell.is_incomparable else cell.value)
        if cell.is_bold:
            text = bold_template.format(text)
        return f"{text} {escape(f'± {cell.deviation}')}" if cell.deviation else text

    header = ["Method", *map(escape, table.labels)]
    return [header, *([escape(row.name), *map(format_cell, row.cells)] for row in table.rows)]


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    return _LATEX_SYNTAX.sub(lambda match: _LATEX_ESCAPES[match[0]], " ".join(text.split()))
