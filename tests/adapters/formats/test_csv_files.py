import openpyxl
import pytest

from dejascan.adapters.errors import UserError
from dejascan.adapters.formats.csv_files import read_table, write_table

COLUMNS = ("dataset", "subject")
ROWS = [{"dataset": "Zürich", "subject": "007"}, {"dataset": "b", "subject": "NA"}]


@pytest.mark.parametrize(
    "text",
    [
        "dataset,subject\nZürich,007\nb,NA",
        "\ufeffDataset;SUBJECT\r\nZürich;007\r\n;\r\n\r\nb;NA\r\n",
        "sep=;\nOur cohort, 2026\n\n subject ;note;dataset\n007 ;a, b; Zürich\nNA;;b\n",
        'dataset\tsubject\t\n"Zürich"\t"007"\t\ndataset\tsubject\t\nb\tNA\t\n',
        'dataset, subject\rZürich, "007"\rb, NA\r',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_tables_as_people_save_them(tmp_path, text, encoding):
    text = text if encoding == "utf-8" else text.lstrip("\ufeff")
    (tmp_path / "t.csv").write_bytes(text.encode(encoding))
    assert [row for _, row in read_table(tmp_path / "t.csv", COLUMNS)] == ROWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"dataset,id\na,1", "Missing: subject"),
        (b"dataset,subject\na,1\nb,", "line 3: subject is empty"),
        (b"dataset,subject\na,1,2", "line 2: more cells"),
        (b"dataset,subject,Subject\na,1,2", "two columns named subject"),
        (b'dataset,subject\na,"1\nb,2', "quote"),
        (b"dataset;subject\na;1,23457E+11", "line 2: a spreadsheet has rounded"),
        (b"dataset,subject\n", "no rows"),
    ],
)
def test_a_bad_table_names_the_cause(tmp_path, content, cause):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        read_table(tmp_path / "t.csv", COLUMNS)


def test_formulas_stay_text_and_are_read_back(tmp_path):
    write_table(tmp_path / "t.csv", COLUMNS, [("@a", "=1+1")])
    assert (tmp_path / "t.csv").read_text().splitlines()[1] == "'@a,'=1+1"
    assert read_table(tmp_path / "t.csv", COLUMNS)[0][1] == {"dataset": "@a", "subject": "=1+1"}


def test_a_workbook_reads_as_its_cells_show(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "t.xlsx"
    book.active.append(["Notes on the cohort"])
    sheet = book.create_sheet("cohort")
    for row in (["Title"], [], ["Dataset", "Subject"], ["Zürich", 7], [], ["b", "NA"]):
        sheet.append(row)
    sheet["B4"].number_format = "000"
    book.save(path)
    assert read_table(path, COLUMNS) == [(4, ROWS[0]), (6, ROWS[1])]
    sheet["B4"] = 12345678901234567890
    book.save(path)
    with pytest.raises(UserError, match="line 4: a spreadsheet has rounded"):
        read_table(path, COLUMNS)
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(UserError, match="several sheets"):
        read_table(path, COLUMNS)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(UserError, match="no Excel workbook"):
        read_table(path, COLUMNS)
