import pytest

from sparker import InputError
from sparker.data.io.readers import read_table

ROWS = [[1.5, -2.0], [3.25, 4.0], [5.0, 600.0]]


def read_content(tmp_path, content):
    path = tmp_path / "a.CSV"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(str(path))


def read_all_columns(tmp_path, content):
    table = read_content(tmp_path, content)
    return table.read_matrix(list(range(len(table.names))))


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n1.5,-2\n3.25,4\n5,600",
        "\ufeffx,y\r\n1.5,-2\r\n3.25,4\r\n5,6e2\r\n",
        "x;y\n1,5;-2\n3,25;4\n5;600\n",
        "sep=;\nx;y\n1,5;-2\n3,25;4\n5;600\n",
        "x\ty\n1.5\t-2\n3.25\t4\n5\t600\n",
        '"x","y"\n"1,5","-2"\n"3,25","4"\n"5","600"\n',
        "x, y\n 1.5, −2\n3.25 ,+4\n5, 600\n",
        "Run 7\n\nx,y\n1.5,-2\n\n3.25,4\n,\n5,600\n\n",
        "Run 7,\nx,y\n1.5,-2\n3.25,4\n5,600\n",
        "# made by hand\nx,y\n1.5,-2\n# pause\n3.25,4\n5,600\n",
        "# x y\n  1.5   -2\n 3.25    4\n    5  600\n",
        "# x,y\n1.5,-2\n3.25,4\n5,600\n",
    ],
)
def test_read_table_common_dialects_yield_equal_values(tmp_path, text):
    table = read_content(tmp_path, text)
    assert (table.names, table.read_matrix([0, 1]).tolist()) == (["x", "y"], ROWS)


@pytest.mark.parametrize(
    ("text", "names", "first_cell"),
    [
        ("at,x\nJan 4 2027,1.5\nJan 5 2027,2\n", ["at", "x"], "Jan 4 2027"),
        ("city\nNew York\nSan Jose\nRome\nLa Paz\n", ["city"], "New York"),
        ("colour;shape\nred;flat, wide\nblue;tall\n", ["colour", "shape"], "red"),
        ('note,x,y\n"two\nlines",1,2\n5" nail,3,4\n', ["note", "x", "y"], "two\nlines"),
        ("colour,x,y\nred,,\nblue,1,2\nblue,3,4\n", ["colour", "x", "y"], "red"),
    ],
)
def test_read_table_text_and_empty_cells_keep_header_and_first_row(
    tmp_path, text, names, first_cell
):
    table = read_content(tmp_path, text)
    assert (table.names, table.read_verbatim(0)[0]) == (names, first_cell)


@pytest.mark.parametrize("header", ["", "0,1\n", "# a comment\n"])
def test_read_table_without_names_keeps_every_row(tmp_path, header):
    table = read_content(tmp_path, header + "1.5,-2\n3.25,4\n5,600\n")
    assert (table.has_names, table.read_matrix([0, 1]).tolist()) == (False, ROWS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x,y\n1,2\n\n3,\n5,6\n", r"line 4 \(row 1\), column 'y'.*missing"),
        ("x,y\n1,2\n3,NA\n5,6\n", r"line 3.*missing"),
        ('x\n1\n""\n5\n', r"line 3.*missing"),
        ("x,y\n1,2\n3,-inf\n5,6\n", r"line 3.*infinite"),
        ("x,y\n1,oops\n3,4\n5,6\n", r"line 2.*'oops' is text"),
        ("x\noops\n3\n5\n", r"line 2.*'oops' is text"),
        ("x,y\n1,2\n3,4,5\n5,6\n7,8\n", "line 3: 3 fields"),
        ("x,y\n#DIV/0!,2.5\n3,4\n5,6\n", "line 2.*is text"),
        ("x,y\nGeV,rad\n3,4\n5,6\n", "line 2.*'GeV' is text"),
        ("id,y\n1,2\n3,4\nTotal,6\n", "line 4: 'Total' labels a summary row"),
        ("x,y\n1\n3,4\n5,6\n", "line 2: 1 fields"),
        ('x,y\n"1,234",2\n"3,000",4\n', "decimals or thousands"),
        ("x;y\n1.234;2,5\n3.000;4\n", "decimals or thousands"),
        ("x\n1,5\n2,25\n3,5\n", "decimal separators"),
        ("0,1\n3,4\n5,6\n", "could be a row"),
        ("x,y\n1,2\n".encode("utf-16-le"), "line 1 has a NUL character"),
    ],
)
def test_read_table_malformed_or_ambiguous_text_raises_input_error(tmp_path, content, message):
    with pytest.raises(InputError, match=r"a\.CSV.*" + message):
        read_all_columns(tmp_path, content)
