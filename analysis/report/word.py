"""The report as an editable Word manuscript."""

import io
from datetime import UTC, datetime

import docx
from docx.document import Document as File
from docx.enum.style import WD_STYLE_TYPE
from docx.enum.text import WD_ALIGN_PARAGRAPH
from docx.oxml import OxmlElement
from docx.oxml.ns import qn
from docx.oxml.xmlchemy import BaseOxmlElement
from docx.shared import Inches, Mm, Pt, RGBColor
from docx.table import _Row
from docx.text.paragraph import Paragraph

from groupfa.analysis.base.wording import MINUS_PATTERN
from groupfa.analysis.text.exhibits import PAGE_WIDTH, Document, Exhibit, Picture, Section, Table

_MAX_WIDTH, _MAX_HEIGHT = 6.6, 8.6  # inches, for a figure or a table
_MAX_UNBROKEN_ROWS = 25  # rows of a table that is kept on one page


def render_word(document: Document) -> bytes:
    """The methods, results, references and supplement, with each exhibit after its paragraph."""
    file = _create_file(document.title)
    file.add_heading(document.title, 0)
    for notice in (*document.notices, " ".join(document.banner)):
        file.add_paragraph().add_run(notice).italic = True
    for title, sections in (("Methods", document.methods), ("Results", document.results)):
        _add_part(file, title, sections)
    file.add_heading("References", 1)
    for work in document.references:
        file.add_paragraph(work, "Reference")
    _add_part(file, "Supplement", document.supplement)
    file.save(saved := io.BytesIO())
    return saved.getvalue()


def _create_file(title: str) -> File:
    file = docx.Document()
    about = file.core_properties
    about.title, about.author, about.comments = title, "", ""
    about.created = about.modified = datetime.now(UTC)
    page = file.sections[0]
    page.page_width, page.page_height = Mm(210), Mm(297)
    page.left_margin = page.right_margin = page.top_margin = page.bottom_margin = Mm(21)
    page.footer.paragraphs[0].alignment = WD_ALIGN_PARAGRAPH.CENTER
    _add_field(page.footer.paragraphs[0], "PAGE", "1")
    for name in ("Cell", "Number", "Note", "Reference"):
        file.styles.add_style(name, WD_STYLE_TYPE.PARAGRAPH).base_style = file.styles["Normal"]
    # Each style's size, and the space before and after it, in points.
    looks = {
        "Normal": (11, 0, 8), "Title": (18, 0, 10), "Heading 1": (14, 16, 4),
        "Heading 2": (11.5, 12, 3), "Caption": (9.5, 8, 8), "Cell": (8.5, 1, 1),
        "Number": (8.5, 1, 1), "Note": (8.5, 3, 12), "Reference": (10, 0, 4),
    }  # fmt: skip
    for name, (size, before, after) in looks.items():
        font, spacing = file.styles[name].font, file.styles[name].paragraph_format
        font.size, font.color.rgb = Pt(size), RGBColor(0, 0, 0)
        spacing.space_before, spacing.space_after, spacing.line_spacing = Pt(before), Pt(after), 1
    file.styles["Normal"].font.name = "Times New Roman"
    file.styles["Normal"].paragraph_format.line_spacing = 1.15
    file.styles["Caption"].font.bold = False
    file.styles["Number"].paragraph_format.alignment = WD_ALIGN_PARAGRAPH.CENTER
    return file


def _add_part(file: File, title: str, sections: list[Section]) -> None:
    file.add_heading(title, 1)
    for section in sections:
        file.add_heading(section.title, 2)
        if section.sentences:
            file.add_paragraph(_replace_minus_signs(section.paragraph))
        for exhibit in section.exhibits:
            if isinstance(exhibit, Table):
                _add_table(file, exhibit)
            else:
                _add_figure(file, exhibit)


def _replace_minus_signs(text: str) -> str:
    """With true minus signs, since Word would break a line after a hyphen."""
    return MINUS_PATTERN.sub("\N{MINUS SIGN}", text)


def _create_element(tag: str, **attributes: str) -> BaseOxmlElement:
    return OxmlElement(f"w:{tag}", {qn(f"w:{name}"): value for name, value in attributes.items()})


def _add_field(paragraph: Paragraph, instruction: str, shown: str, bold: bool = False) -> None:
    """A number that Word keeps up to date."""
    run, field = paragraph.add_run(shown), _create_element("fldSimple", instr=instruction)
    run.bold = bold
    paragraph._p.append(field)
    field.append(run._r)


def _add_caption(file: File, exhibit: Exhibit) -> Paragraph:
    paragraph, stem = file.add_paragraph(style="Caption"), exhibit.label.rstrip("0123456789")
    paragraph.add_run(stem).bold = True
    _add_field(
        paragraph, f"SEQ {stem.replace(' ', '')}", exhibit.label.removeprefix(stem), bold=True
    )
    paragraph.add_run(f". {exhibit.caption}")
    paragraph.paragraph_format.keep_together = True
    return paragraph


def _add_figure(file: File, picture: Picture) -> None:
    width = picture.width * min(1, _MAX_WIDTH / picture.width, _MAX_HEIGHT / picture.height)
    paragraph = file.add_paragraph(style="Number")
    paragraph.paragraph_format.keep_with_next = True
    image = paragraph.add_run().add_picture(io.BytesIO(picture.png), Inches(width))
    image._inline.docPr.set("descr", picture.caption)
    _add_caption(file, picture)


def _add_table(file: File, table: Table) -> None:
    _add_caption(file, table).paragraph_format.keep_with_next = True
    grid, letters = file.add_table(0, len(table.header)), table.column_widths
    grid.autofit = False
    margins = _create_element("tblCellMar")
    margins.extend(_create_element(side, w="50", type="dxa") for side in ("left", "right"))
    grid._tbl.tblPr.insert_element_before(margins, "w:tblLook")
    each = _MAX_WIDTH / max(sum(letters), 0.6 * PAGE_WIDTH)
    for column, count in zip(grid.columns, letters, strict=True):
        column.width = Inches(each * count)
    # Naming a style by its ID spares python-docx a search of all styles for every cell.
    styles = ["Cell" if is_text else "Number" for is_text in table.is_text]
    last, short = len(table.rows), len(table.rows) <= _MAX_UNBROKEN_ROWS
    for index, texts in enumerate((table.header, *table.rows)):
        row, is_heading = grid.add_row(), index == 0 or len(texts) == 1
        cells = row.cells if len(texts) > 1 else [row.cells[0].merge(row.cells[-1])]
        for cell, text, style in zip(cells, texts, styles, strict=False):
            paragraph = cell.paragraphs[0]
            paragraph._p.style = style
            run = paragraph.add_run(_replace_minus_signs(text.strip()))
            if sum(letters) > 0.85 * PAGE_WIDTH:
                run.font.size = Pt(7 if sum(letters) > PAGE_WIDTH + 1 else 7.5)
            if is_heading:
                run.bold, run.italic = True, index > 0
            if text.startswith(" "):
                paragraph.paragraph_format.left_indent = Inches(0.15)
            if is_heading or short or index in (1, 2, 3, last):
                paragraph.paragraph_format.keep_with_next = True
        row._tr.get_or_add_trPr().append(_create_element("cantSplit"))
        if index == 0:
            row._tr.get_or_add_trPr().append(_create_element("tblHeader"))
        if index in (0, last):
            _add_borders(row, ("top", "bottom") if index == 0 else ("bottom",))
    file.add_paragraph(table.note, "Note")


def _add_borders(row: _Row, edges: tuple[str, ...]) -> None:
    for cell in row.cells:
        borders = _create_element("tcBorders")
        borders.extend(
            _create_element(edge, val="single", sz="6", color="000000") for edge in edges
        )
        cell._tc.get_or_add_tcPr().append(borders)
