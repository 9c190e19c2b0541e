"""Writes three weeks of made-up figures, up to today: a database, and a workbook as a person would keep it."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import openpyxl

DAYS = [datetime.now(UTC).date() - timedelta(ago) for ago in range(21)]
LINES = {1: (880, 1), 2: (1090, 2), 3: (1200, 5)}  # units made a day, and how many of 200 were faulty

(data := Path(__file__).parent / "data").mkdir(exist_ok=True)
with closing(sqlite3.connect(data / "production.db")) as database, database:
    database.executescript("DROP TABLE IF EXISTS output; CREATE TABLE output (day TEXT, line INTEGER, units INTEGER)")
    rows = [(str(day), line, units) for day in DAYS for line, (units, _) in LINES.items()]
    database.executemany("INSERT INTO output VALUES (?, ?, ?)", rows)

workbook = openpyxl.Workbook()
for row in ["Final inspection"], [], ["Day", "Line", "Inspected", "Faulty"]:
    workbook.active.append(row)
for day in DAYS:
    for line, (_, faulty) in LINES.items():
        workbook.active.append([day, line, 200, faulty])
    workbook.active.append([])
workbook.save(data / "quality.xlsx")
