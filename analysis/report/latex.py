"""The report as LaTeX, which compiles alone and from which each table can be lifted."""

import re
from collections.abc import Iterator

from groupfa.analysis.base.wording import MINUS_PATTERN
from groupfa.analysis.text.exhibits import PAGE_WIDTH, Document, Picture, Section, Table

_ESCAPES = {character: "\\" + character for character in "#$%&_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}", "[": "{[}", "]": "{]}", "*": "{*}", "-": "-{}",
    "≤": r"\ensuremath{\leq}", "≥": r"\ensuremath{\geq}", "≠": r"\ensuremath{\neq}",
    "α": r"\ensuremath{\alpha}", "β": r"\ensuremath{\beta}", "ε": r"\ensuremath{\varepsilon}",  # noqa: RUF001
    "τ": r"\ensuremath{\tau}",
}  # fmt: skip
_TOKEN = re.compile(f"(?P<minus>{MINUS_PATTERN.pattern})|-(?=-)|[^-]")
_PREAMBLE = r"""\documentclass[10pt,a4paper]{article}
\usepackage[margin=21mm]{geometry}
\usepackage{array,booktabs,graphicx,iftex,longtable}
\ifPDFTeX
\usepackage[T1]{fontenc}
\usepackage{lmodern}
% pdfLaTeX shows a character that it has no glyph for by its number.
% To print such names, use LuaLaTeX with a font that has them.
\newcommand{\spell}[2]{\ifcsname u8:\detokenize{#1}\endcsname
  \else\DeclareUnicodeCharacter{#2}{\allowbreak{[}U+#2{]}}\fi}
SPELT
\fi
\newcolumntype{L}[1]{>{\raggedright\arraybackslash}p{\dimexpr#1\linewidth-2\tabcolsep}}
\newcolumntype{C}[1]{>{\centering\arraybackslash}p{\dimexpr#1\linewidth-2\tabcolsep}}
\makeatletter\newcommand{\figurecaption}{\def\@captype{figure}\footnotesize\caption}\makeatother
\setlength{\tabcolsep}{3pt}
\setlength{\LTcapwidth}{\linewidth}
\setlength{\emergencystretch}{3em}
\setcounter{secnumdepth}{0}
\begin{document}"""
_FULL_WIDTH = 75  # letters, from which a table fills the page
_MAX_UNBROKEN_ROWS = 25  # rows of a table that is kept on one page


def render_latex(document: Document) -> str:
    """A whole document. It has the figures if their PDF files are beside it."""
    body = "\n".join(_render_body(document))
    foreign = sorted(character for character in set(body) if not character.isascii())
    spelt = "\n".join(rf"\spell{{{character}}}{{{ord(character):04X}}}" for character in foreign)
    return f"{_PREAMBLE.replace('SPELT', spelt or '%')}\n{body}\n\\end{{document}}\n"


def escape_latex(text: str) -> str:
    """Text that LaTeX prints as it is, with a true minus before a number."""
    return _TOKEN.sub(lambda x: "$-$" if x["minus"] else _ESCAPES.get(x[0], x[0]), text)


def _render_body(document: Document) -> Iterator[str]:
    yield rf"\noindent{{\LARGE {escape_latex(document.title)}}}\par\bigskip"
    for notice in (*document.notices, " ".join(document.banner)):
        yield rf"\noindent\emph{{{escape_latex(notice)}}}\par\medskip"
    yield from _render_part("Methods", document.methods)
    yield from _render_part("Results", document.results)
    yield "\n" + r"\section{References}"
    yield from (
        rf"\noindent\hangindent=1em {escape_latex(work)}\par" for work in document.references
    )
    for kind in ("table", "figure"):
        yield rf"\setcounter{{{kind}}}{{0}}\renewcommand{{\the{kind}}}{{S\arabic{{{kind}}}}}"
    yield r"\clearpage"
    yield from _render_part("Supplement", document.supplement)


def _render_part(title: str, sections: list[Section]) -> Iterator[str]:
    yield "\n" + rf"\section{{{title}}}"
    for section in sections:
        yield from _render_page_break(section)
        yield (
            "\n"
            + rf"\subsection{{{escape_latex(section.title)}}}"
            + f"\n{escape_latex(section.paragraph)}\n"
        )
        for exhibit in section.exhibits:
            yield from (
                _render_table(exhibit) if isinstance(exhibit, Table) else _render_figure(exhibit)
            )


def _render_page_break(section: Section) -> Iterator[str]:
    """Start a page if a heading would be parted from the table that comes straight after it."""
    if not section.paragraph and isinstance(first := next(iter(section.exhibits), None), Table):
        rows = len(first.rows) if len(first.rows) <= _MAX_UNBROKEN_ROWS else 5
        yield rf"\par\ifdim\dimexpr\pagegoal-\pagetotal<{rows + 14}em\relax\newpage\fi"


def _render_figure(picture: Picture) -> Iterator[str]:
    """It does not float, since a float that meets a long table can overprint it."""
    size = (
        rf"width={min(picture.width / 7, 1):.2f}\linewidth,height=0.85\textheight,keepaspectratio"
    )
    file = f"{picture.stem}.pdf"
    yield r"\par\medskip\noindent\begin{minipage}{\linewidth}\centering"
    yield rf"\IfFileExists{{{file}}}{{\includegraphics[{size}]{{{file}}}}}{{}}"
    yield rf"\figurecaption{{{escape_latex(picture.caption)}}}"
    yield r"\end{minipage}\par\medskip" + "\n"


def _render_table(table: Table) -> Iterator[str]:
    letters, count = table.column_widths, len(table.header)
    whole = max(sum(letters), _FULL_WIDTH)
    columns = "".join(
        f"{'L' if is_text else 'C'}{{{size / whole - 0.0005:.3f}}}"
        for size, is_text in zip(letters, table.is_text, strict=True)
    )
    across = rf"\multicolumn{{{count}}}{{L{{{sum(letters) / whole - 0.01:.3f}}}}}"
    header = r"\toprule " + " & ".join(map(escape_latex, table.header)) + r" \\ \midrule"
    yield r"{\scriptsize" if sum(letters) > PAGE_WIDTH + 1 else r"{\footnotesize"
    yield rf"\begin{{longtable}}{{{columns}}}"
    yield rf"\caption{{{escape_latex(table.caption)}}} \\"
    yield rf"{header} \endfirsthead"
    yield rf"{header} \endhead"
    for index, row in enumerate(table.rows, 1):
        cells = [r"\quad " * cell.startswith(" ") + escape_latex(cell.strip()) for cell in row]
        line = " & ".join(cells) if len(row) > 1 else rf"{across}{{\textit{{{cells[0]}}}}}"
        held = len(row) == 1 or len(table.rows) <= _MAX_UNBROKEN_ROWS or index == len(table.rows)
        yield line + (r" \\*" if held else r" \\")
    yield r"\bottomrule\noalign{\nobreak\vskip2pt}"
    if table.note:
        yield rf"{across}{{{escape_latex(table.note)}}} \\"
    yield r"\end{longtable}}" + "\n"
