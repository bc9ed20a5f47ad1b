"""Read a sheet of a workbook by the rules for delimited text, such as those for titles."""

import csv
import io
from typing import Any

from sparker.data.io.files import convert_read_errors
from sparker.data.io.table_file import TableFile
from sparker.data.tabular.table import Table, check_size


def read_spreadsheet(file: TableFile) -> Table:
    """Read the sheet `file.key`, or the only visible one with content. Formulas are not run."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    from sparker.data.io.delimited import parse_delimited

    with (
        convert_read_errors(file.source, CalamineError),
        CalamineWorkbook.from_path(file.path) as workbook,
    ):
        sheets = {
            entry.name: workbook.get_sheet_by_name(entry.name, load_merged_cells=False)
            for entry in workbook.sheets_metadata
            if entry.visible == SheetVisibleEnum.Visible or entry.name == file.key
        }
    names = [name for name, sheet in sheets.items() if sheet.start is not None]
    sheet = sheets[file.select_name(names, "sheet")]
    check_size(file.source, sheet.height, sheet.width)
    assert sheet.start is not None
    text = io.StringIO()
    text.write("\n" * sheet.start[0])  # so that line numbers equal the sheet's row numbers
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows(map(_convert_cell, row) for row in sheet.to_python())
    return parse_delimited(text.getvalue(), file.source, file.missing_values)


def _convert_cell(value: Any) -> Any:
    """Restore integers, which a workbook stores as floats, and keep a cell on one line."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    return " ".join(value.split()) if isinstance(value, str) else value
