"""SQL conditions, which DuckDB parses and evaluates. It is sealed off from files and from the network."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any

import duckdb
import pyarrow as pa

from nncore.database import SEALED, quoted
from nncore.errors import UserError
from nncore.sources.cells import Mask, mask, whole

Node = dict[str, Any]
"""An expression, as DuckDB's json_serialize_sql gives it."""

#: The clock is read once for a run, so that every pass over the rows keeps the same ones.
_CLOCK = dict.fromkeys(("current_date", "today"), "DATE '{:%F}'") | dict.fromkeys(
    ("current_timestamp", "now", "localtimestamp", "get_current_timestamp", "transaction_timestamp"),
    "TIMESTAMP '{:%F %T}'",
)
#: Each comparison of a column with a constant, with the sides exchanged, and what it asks of the column's bounds.
_COMPARISONS = {
    "COMPARE_LESSTHAN": ("COMPARE_GREATERTHAN", "{low} < {value}"),
    "COMPARE_LESSTHANOREQUALTO": ("COMPARE_GREATERTHANOREQUALTO", "{low} <= {value}"),
    "COMPARE_GREATERTHAN": ("COMPARE_LESSTHAN", "{high} > {value}"),
    "COMPARE_GREATERTHANOREQUALTO": ("COMPARE_LESSTHANOREQUALTO", "{high} >= {value}"),
    "COMPARE_EQUAL": ("COMPARE_EQUAL", "{value} >= {low} AND {value} <= {high}"),
}


@cache
def _database() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={**SEALED, "threads": 1, "python_enable_replacements": False})
    return connection.execute("SET GLOBAL TimeZone = 'UTC'; SET lock_configuration = true")


def _value(sql: str, argument: str) -> Any:
    with _database().cursor() as cursor:
        return cursor.execute(sql, [argument]).fetchall()[0][0]


def _statement(expression: str) -> Node:
    return dict(json.loads(_value("SELECT json_serialize_sql(?::VARCHAR)", f"SELECT ({expression}\n)")))


def _parsed(expression: str) -> Node:
    statement = _statement(expression)
    if statement["error"]:
        raise UserError(
            f"`where` is no SQL condition: {statement['error_message']}. An example is: status = 'active'"
        )
    node = statement["statements"][0]["node"]
    is_alone = len(statement["statements"]) == 1 and len(node.get("select_list", ())) == 1
    if (
        not is_alone
        or node["from_table"]["type"] != "EMPTY"
        or node.get("where_clause")
        or node.get("modifiers")
    ):
        raise UserError("`where` must be one condition, such as: status = 'active'")
    return dict(node["select_list"][0])


def _text(node: Node) -> str:
    statement = _statement("1")
    statement["statements"][0]["node"]["select_list"] = [node]
    return (
        "("
        + str(_value("SELECT json_deserialize_sql(?::JSON)", json.dumps(statement))).removeprefix("SELECT ")
        + ")"
    )


def _nodes(tree: Any) -> Iterator[Node]:
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        yield from _nodes(child)


def _names(tree: Node) -> list[str]:
    return [node["column_names"][0] for node in _nodes(tree) if node["class"] == "COLUMN_REF"]


def settled(condition: str) -> tuple[str, list[str]]:
    """A condition that depends on nothing but its row, and the columns that it names."""
    tree, now = _parsed(condition), datetime.now(UTC)
    for node in list(_nodes(tree)):
        function = node.get("function_name", "").lower()
        if clock := _CLOCK.get(function or node.get("column_names", [""])[0].lower()):
            constant = _parsed(clock.format(now))
            node.clear()
            node |= constant
        elif node["class"] in ("SUBQUERY", "WINDOW", "STAR", "PARAMETER"):
            raise UserError(
                "`where` looks at one row at a time, so it takes no subquery, window function, * or ?."
            )
    if functions := sorted({node.get("function_name", "").lower() for node in _nodes(tree)} - {""}):
        sql = """SELECT min(function_name) FROM duckdb_functions()
            WHERE function_name IN string_split(?, ' ') AND (stability = 'VOLATILE' OR function_type = 'aggregate')"""
        if name := _value(sql, " ".join(functions)):
            raise UserError(f"`where` must always say the same of a row, so it cannot use {name}().")
    return _text(tree), list(dict.fromkeys(_names(tree)))


def holds(condition: str, rows: pa.Table) -> Mask:
    """The rows of which a settled condition is true."""
    try:
        with _database().cursor() as cursor:
            result = cursor.register("rows", rows).sql(f"SELECT {condition} FROM rows").to_arrow_table()
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0].partition("Error: ")[2]
        raise UserError(f"`where` cannot be applied: {cause}") from None
    if result.num_rows != rows.num_rows or result[0].type not in (pa.bool_(), pa.null()):
        raise UserError(f"`where` must be true or false of each row, but it gives {result[0].type}.")
    return mask(whole(result[0]).cast(pa.bool_()))


def highest(name: str) -> str:
    """The name of a column's upper bound. Its own name stands for its lower bound."""
    return f"highest of {name}"


@lru_cache(maxsize=64)
def possible(condition: str, constant: frozenset[str], bounded: frozenset[str]) -> str:
    """A condition on the bounds of some rows, which is false only where `condition` is true of none of them.

    The names are in lower case. A `constant` column has one value in all the rows.
    """

    def compared(column: Node, kind: str, value: Node) -> str:
        names = _names(column)
        if column["class"] != "COLUMN_REF" or len(column["column_names"]) > 1 or _names(value):
            return "true"
        low, high = quoted(names[0]), quoted(highest(names[0]))
        test = _COMPARISONS[kind][1].format(low=low, high=high, value=_text(value))
        return f"coalesce({test}, true)" if names[0].lower() in bounded else "true"

    def of(node: Node) -> str:
        kind = node["type"]
        if all(name.lower() in constant for name in _names(node)):
            return f"coalesce({_text(node)}, false)"
        if kind in ("CONJUNCTION_AND", "CONJUNCTION_OR"):
            return "(" + f" {kind.rpartition('_')[2]} ".join(map(of, node["children"])) + ")"
        if kind in _COMPARISONS and _names(node["left"]):
            return compared(node["left"], kind, node["right"])
        if kind in _COMPARISONS:
            return compared(node["right"], _COMPARISONS[kind][0], node["left"])
        if kind == "COMPARE_BETWEEN":
            above = compared(node["input"], "COMPARE_GREATERTHANOREQUALTO", node["lower"])
            return f"({above} AND {compared(node['input'], 'COMPARE_LESSTHANOREQUALTO', node['upper'])})"
        if kind == "COMPARE_IN":
            column, *values = node["children"]
            return "(" + " OR ".join(compared(column, "COMPARE_EQUAL", value) for value in values) + ")"
        return "true"

    return of(_parsed(condition))
