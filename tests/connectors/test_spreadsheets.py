import ssl
import sys
import zipfile
from datetime import date

import openpyxl
import pytest

from pillion.connectors.hub import Hub
from pillion.loading.loader import load
from pillion.policy.problems import InvalidFiles
from tests.support.sidecar import served

CLEAN = "day,line,units,rate\n2026-12-14,3,1200,1.5\n2026-12-15,3,980,0.25\n"
ROWS = [
    {"day": "2026-12-14", "line": 3, "units": 1200, "rate": 1.5},
    {"day": "2026-12-15", "line": 3, "units": 980, "rate": 0.25},
]
SAVED = {
    "clean": CLEAN,
    "a row of totals": CLEAN + "Total:,,2180,\n",
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "a title and blank rows": "Output, week 51\n,,,\n\n" + CLEAN.replace("\n2", "\n\n , ,,\n2"),
    "a padded title": "Output,,,\nWeek:,51,,\n" + CLEAN,
    "semicolons": "Output\nday;line;units;rate\n14.12.2026;3;1.200;1,5\n15.12.2026;3;980;0,25\n",
    "declared": "sep=|\n" + CLEAN.replace(",", "|"),
    "tabs and spaces": CLEAN.replace(",", " \t "),
    "American": 'day,line,units,rate,,\n12/14/2026,3,"1,200",150%,,\n12/15/26,3,980,25%,,\n',
    "Chinese dates": "day,line,units,rate\n2026年12月14日,３,1200,1.5\n2026/12/15 0:00,3,980,.25\n",
    "lines of particulars": "Plant:,North\nWeek:,51\nBy:,Ann\nShift:,Late\n" + CLEAN,
    "a title with commas": "Output, north plant, all lines, week 51\n\n" + CLEAN,
    "notes below": CLEAN + "\nSource: the plant's system\nChecked by:,Ann\n",
    "names of months": CLEAN.replace("2026-12-14", "14-Dec-26").replace("2026-12-15", '"December 15, 2026"'),
    "a header on each page": CLEAN.replace("\n2026-12-15", "\nday,line,units,rate\n2026-12-15"),
}


async def start(sidecar, name="output.csv", **config):
    sidecar.configure(connectors={"sheet": {"type": "spreadsheet", "path": name, **config}})
    await sidecar.start(query=served("sheet", sql={"tables": ["output", "产量"]}))


async def select(sidecar, sql="SELECT * FROM output"):
    answer = (await sidecar.invoke("query", sql=sql)).json()
    return answer["result"]["rows"] if "result" in answer else answer


async def test_a_file_gives_the_same_rows_however_it_was_saved(sidecar):
    await start(sidecar)
    assert "cannot be read" in (await select(sidecar))["detail"]

    for how, text in SAVED.items():
        (sidecar.folder / "output.csv").write_bytes(text.encode())
        assert await select(sidecar) == ROWS, how

    assert await select(sidecar, "SELECT sum(UNITS) AS n FROM Output WHERE line = '3' AND day > '2026-12-14'") == [
        {"n": 980}
    ]
    assert (await select(sidecar, "DELETE FROM output"))["code"] == "sql_refused"
    assert "`units` NUMERIC" in (await sidecar.direct().get("/capabilities")).text


@pytest.mark.parametrize(
    ("content", "fix", "rows"),
    [
        (b"day,n\n03/04/2026,1\n", {"date_order": "dmy"}, [{"day": "2026-04-03", "n": 1}]),
        (b"part;kg\nseal;1.250\n", {"decimal": "."}, [{"part": "seal", "kg": 1.25}]),
        (b"a,n\nx,1\nSubtotal,9\n", {"totals": "drop"}, [{"a": "x", "n": 1}]),
        (b"a,n\n,kg\nx,1\ny,2\n", {"first_row": 3}, [{"a": "x", "n": 1}, {"a": "y", "n": 2}]),
        (b"a,n\nx,1\n\nb,m\ny,2\n", {"last_row": 2}, [{"a": "x", "n": 1}]),
        (b"Staff,north\na,b,c\nx,y,z\n", {"header_row": 2}, [{"a": "x", "b": "y", "c": "z"}]),
        (b"2025,2026\n1,2\n", {"header_row": 1}, [{"2025": 1, "2026": 2}]),
        ("产线,产量\n三号,5\n".encode("gbk"), {"encoding": "gb18030"}, [{"产线": "三号", "产量": 5}]),
    ],
)
async def test_what_is_ambiguous_gets_a_message_with_the_mend(sidecar, content, fix, rows):
    (sidecar.folder / "output.csv").write_bytes(content)
    await start(sidecar)

    assert f"set {next(iter(fix))}" in (await select(sidecar))["detail"]
    assert f"set {next(iter(fix))}" in (await sidecar.cli("check")).out
    await sidecar.reconfigure(connectors={"sheet": {"type": "spreadsheet", "path": "output.csv", **fix}})
    assert await select(sidecar) == rows


async def test_ids_and_odd_names_are_kept(sidecar):
    (sidecar.folder / "output.csv").write_text(',id,ID,"a`b\n c"\n0,007,110101199003071234,n/a\n1,12,1,5\n')
    await start(sidecar)

    assert await select(sidecar) == [
        {"column_1": 0, "id": "007", "ID_2": "110101199003071234", "a`b c": None},
        {"column_1": 1, "id": "12", "ID_2": "1", "a`b c": 5},
    ]


async def test_a_workbook_with_a_title_merged_cells_and_chinese_headers(sidecar):
    book = openpyxl.Workbook()
    sheet, sheet.title = book.active, "产量"
    for row in (
        ["周报"],
        [],
        ["产线", "日期", "产量"],
        ["三号线", date(2026, 12, 14), 1200],
        [None, date(2026, 12, 15), "980"],
    ):
        sheet.append(row)
    sheet.merge_cells("A1:C1")
    sheet.merge_cells("A4:A5")
    book.save(sidecar.folder / "output.xlsx")
    await start(sidecar, "output.xlsx")

    assert await select(sidecar, "SELECT 产线, max(日期) AS 日期, sum(产量) AS n FROM 产量 GROUP BY 1") == [
        {"产线": "三号线", "日期": "2026-12-15", "n": 2180}
    ]
    assert len(await select(sidecar)) == 2

    for cell, value, told in ("C6", "=C4+C5", "no value for the formula in 产量!C6"), ("XFD1048576", 1, "more than"):
        sheet["C6"], sheet[cell] = None, value
        book.save(sidecar.folder / "output.xlsx")
        assert told in (await select(sidecar))["detail"]
    (sidecar.folder / "output.xlsx").write_text(CLEAN)
    assert "not a workbook" in (await select(sidecar))["detail"]


async def test_a_header_is_found_over_ragged_rows(sidecar):
    await start(sidecar)

    for text, names, count in (
        ("a,b,c\n1,2\n3,4,5,6\n7\n", ["a", "b", "c", "column_4"], 3),
        ("a,b\n1,2,x,y,z\n3,4,x,y,z\n", ["a", "b", "column_3", "column_4", "column_5"], 2),
        (",name,role\nx,Ann,lead\ny,Bo,fitter\n", ["column_1", "name", "role"], 2),
        ("line,2025,2026\nA,n/a,n/a\nB,3,4\n", ["line", "2025", "2026"], 2),
        ("name,role\n\nAnn,lead\nBo,fitter\nCy\n", ["name", "role"], 3),
        ("price\n\n1\n2\n", ["price"], 2),
    ):
        (sidecar.folder / "output.csv").write_text(text)
        rows = await select(sidecar)
        assert (list(rows[0]), len(rows)) == (names, count), text


async def test_a_missing_number_is_not_counted_as_one(sidecar):
    (sidecar.folder / "output.csv").write_text("part;n\n1E5;12,5-\n2;n/a\n3;-\n4;#DIV/0!\n5;2,5\n")
    await start(sidecar)

    assert await select(sidecar, "SELECT min(part) AS part, avg(n) AS mean, max(n) AS most FROM output") == [
        {"part": "1E5", "mean": -5, "most": 2.5}
    ]


def save(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)


async def test_rows_are_filtered_and_columns_masked_under_the_name_of_the_file(sidecar):
    save(sidecar.folder / "员工.xlsx", Sheet1=[["名单"], [], ["区域", "电话"], ["east", "x1"], ["west", "x2"]])
    sidecar.configure(connectors={"sheet": {"type": "spreadsheet", "path": "员工.xlsx"}})
    sql = {"tables": ["员工"], "row_filter": {"员工": "区域 = :region"}, "mask_columns": ["员工.电话"]}
    await sidecar.start(query=served("sheet", sql=sql))

    assert await select(sidecar, "SELECT * FROM 员工") == [{"区域": "east", "电话": "***"}]
    assert (await select(sidecar, "SELECT * FROM Sheet1"))["code"] == "sql_refused"


async def test_a_sheet_that_cannot_be_read_leaves_the_others_in_use(sidecar):
    save(sidecar.folder / "book.xlsx", output=[["n"], [1]], 产量=[["day"], ["03/04/2026"]])
    await start(sidecar, "book.xlsx")

    assert await select(sidecar) == [{"n": 1}]
    assert "set date_order" in (await select(sidecar, "SELECT * FROM 产量"))["detail"]
    assert 'in the sheet "产量"' in (await sidecar.cli("check")).out


async def test_a_damaged_or_sprawling_workbook_is_refused_without_a_cell_being_quoted(sidecar):
    path = sidecar.folder / "output.xlsx"
    save(path, **{name: [["a"] * 1000, *[[1]] * 1500] for name in ("output", "more")})
    await start(sidecar, "output.xlsx")
    assert "more than 2,000,000 cells" in (await select(sidecar))["detail"]

    save(whole := sidecar.folder / "whole.xlsx", output=[["n"], [4711]])
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "w") as damaged:
        for name in source.namelist():
            damaged.writestr(name, source.read(name).replace(b">4711<", b">salary<"))

    detail = (await select(sidecar))["detail"]
    assert "is damaged" in detail and "salary" not in detail


async def test_a_file_that_cannot_be_read_keeps_giving_its_mend_and_works_once_mended(sidecar):
    (sidecar.folder / "output.csv").write_text("day,n\n03/04/2026,1\n")
    await start(sidecar)

    for number in range(12):
        detail = (await select(sidecar, f"SELECT {number} FROM output"))["detail"]
        assert "set date_order" in detail and "reached" not in detail
    (sidecar.folder / "output.csv").write_text(CLEAN)
    assert await select(sidecar) == ROWS


def test_a_missing_extra_is_named(sidecar, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    sidecar.configure(connectors={"sheet": {"type": "spreadsheet", "path": "a.xlsx"}})

    with pytest.raises(InvalidFiles, match=r"needs openpyxl.*\[spreadsheet\]"):
        Hub(ssl.create_default_context, ()).prepare(load(sidecar.config), {})


async def test_a_row_that_is_only_called_total_is_kept(sidecar):
    (sidecar.folder / "output.csv").write_text("supplier,litres\nShell,40\nAral,25\nTotal,30\n")
    await start(sidecar)

    assert await select(sidecar, "SELECT sum(litres) AS n FROM output") == [{"n": 95}]


async def test_text_among_numbers_is_neither_a_header_nor_the_largest_number(sidecar):
    (sidecar.folder / "output.csv").write_text("item,qty\nnuts,\nbolts,none left\nscrews,5\npins,7\n")
    await start(sidecar)

    assert [row["qty"] for row in await select(sidecar)] == [None, "none left", 5, 7]
    assert "set text_among_numbers" in (await select(sidecar, "SELECT item FROM output WHERE qty > 6"))["detail"]
    await sidecar.reconfigure(
        connectors={"sheet": {"type": "spreadsheet", "path": "output.csv", "text_among_numbers": "empty"}}
    )
    assert await select(sidecar, "SELECT item FROM output WHERE qty > 6") == [{"item": "pins"}]


@pytest.mark.parametrize(
    "labels", [("Subtotal", "Subtotal", "Grand Total"), ("East total", "West total", "Total"), ("小计", "小计", "合计")]
)
async def test_subtotals_are_not_counted(sidecar, labels):
    (sidecar.folder / "output.csv").write_text("item,n\na,10\nb,20\n{},30\nc,5\n{},5\n{},35\n".format(*labels))
    await start(sidecar)

    assert await select(sidecar, "SELECT sum(n) AS n FROM output") == [{"n": 35}]


async def test_a_line_break_in_a_cell_is_one(sidecar):
    save(sidecar.folder / "output.xlsx", output=[["note", "n"], ["one_x000D_\ntwo", 1]])
    await start(sidecar, "output.xlsx")

    assert await select(sidecar) == [{"note": "one\ntwo", "n": 1}]
