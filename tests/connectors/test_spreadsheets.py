from datetime import date

import openpyxl
import pytest

from tests.support.sidecar import served

CLEAN = "day,line,units,rate\n2026-12-14,3,1200,1.5\n2026-12-15,3,980,0.25\n"
ROWS = [
    {"day": "2026-12-14", "line": 3, "units": 1200, "rate": 1.5},
    {"day": "2026-12-15", "line": 3, "units": 980, "rate": 0.25},
]
SAVED = {
    "clean": CLEAN,
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "a title and blank rows": "Output, week 51\n,,,\n\n" + CLEAN.replace("\n2", "\n\n , ,,\n2"),
    "a padded title": "Output,,,\nWeek:,51,,\n" + CLEAN,
    "semicolons": "Output\nday;line;units;rate\n14.12.2026;3;1.200;1,5\n15.12.2026;3;980;0,25\n",
    "declared": "sep=|\n" + CLEAN.replace(",", "|"),
    "tabs and spaces": CLEAN.replace(",", " \t "),
    "American": 'day,line,units,rate,,\n12/14/2026,3,"1,200",150%,,\n12/15/26,3,980,25%,,\n',
    "Chinese dates": "day,line,units,rate\n2026年12月14日,３,1200,1.5\n2026/12/15 0:00,3,980,.25\n",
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
    ("content", "mend", "rows"),
    [
        (b"day,n\n03/04/2026,1\n", {"date_order": "dmy"}, [{"day": "2026-04-03", "n": 1}]),
        ("产线,产量\n三号,5\n".encode("gbk"), {"encoding": "gb18030"}, [{"产线": "三号", "产量": 5}]),
    ],
)
async def test_what_is_ambiguous_gets_a_message_with_the_mend(sidecar, content, mend, rows):
    (sidecar.folder / "output.csv").write_bytes(content)
    await start(sidecar)

    assert f"set {next(iter(mend))}" in (await select(sidecar))["detail"]
    assert f"set {next(iter(mend))}" in (await sidecar.cli("check")).out
    await sidecar.reconfigure(connectors={"sheet": {"type": "spreadsheet", "path": "output.csv", **mend}})
    assert await select(sidecar) == rows


async def test_ids_and_odd_names_are_kept(sidecar):
    (sidecar.folder / "output.csv").write_text(',id,ID,"a`b\n c"\n0,007,110101199003071234,n/a\n1,12,1,5\n')
    await start(sidecar)

    assert await select(sidecar) == [
        {"column_1": 0, "id": "007", "ID_2": "110101199003071234", "a`b c": "n/a"},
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
