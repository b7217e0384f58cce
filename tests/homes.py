"""The same rows, written to each place where data lives."""

import sqlite3
from contextlib import closing
from datetime import date

import duckdb
import pyarrow.parquet as pq
import pytest
from pyarrow import csv

import postgres


def write_workbook(path, sheets):
    """`sheets` has a list of rows for each name."""
    import xlsxwriter

    options = {"default_date_format": "dd/mm/yyyy", "remove_timezone": True}
    with xlsxwriter.Workbook(path, options) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 0, row)
    return str(path)


def iceberg_table(folder, schema, warehouse=None, **options):
    pytest.importorskip("pyiceberg")
    from pyiceberg.catalog.sql import SqlCatalog

    settings = {
        "warehouse": warehouse or f"file://{folder}",
        "py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO",
    }
    catalog = SqlCatalog("tests", uri=f"sqlite:///{folder}/catalog.db", **settings)
    catalog.create_namespace("lake")
    return catalog.create_table("lake.rows", schema, **options)


def housed(home, table, folder, url=None):
    """Write the table, and return the settings that read it. PostgreSQL needs a database's `url`."""
    path, query = str(folder / f"rows.{home}"), {"query": 'SELECT * FROM "rows"'}
    match home:
        case "parquet":
            pq.write_table(table, path)
        case "csv":
            csv.write_csv(table, path)
        case "xlsx":
            pytest.importorskip("fastexcel")
            write_workbook(
                path, {"Rows": [table.column_names, *(list(r.values()) for r in table.to_pylist())]}
            )
        case "delta":
            pytest.importorskip("deltalake").write_deltalake(path, table)
        case "iceberg":
            (lake := iceberg_table(folder, table.schema)).append(table)
            path = lake.location()
        case "duckdb":
            with duckdb.connect(str(folder / "warehouse.duckdb")) as connection:
                connection.register("given", table).execute('CREATE TABLE "rows" AS FROM given')
            return {"data": f"duckdb:///{folder}/warehouse.duckdb"} | query
        case "sqlite":
            pytest.importorskip("adbc_driver_sqlite")
            rows = [[str(v) if isinstance(v, date) else v for v in row.values()] for row in table.to_pylist()]
            with closing(sqlite3.connect(path)) as connection, connection:
                connection.execute(f'CREATE TABLE "rows" ({", ".join(table.column_names)})')
                connection.executemany(
                    f'INSERT INTO "rows" VALUES ({", ".join("?" * table.num_columns)})', rows
                )
            return {"data": f"sqlite:///{path}"} | query
        case "postgresql":
            postgres.ingest(url, "rows", table)
            return {"data": url} | query
    return {"data": path}


HOMES = ["parquet", "csv", "xlsx", "delta", "iceberg", "duckdb", "sqlite", "postgresql"]


@pytest.fixture(params=HOMES)
def house(request, tmp_path):
    url = request.getfixturevalue("postgres") if request.param == "postgresql" else None
    return lambda table: housed(request.param, table, tmp_path, url)
