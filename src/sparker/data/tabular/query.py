"""Select rows by an expression. Its syntax tree is interpreted, so it cannot run code."""

import ast
import re
from functools import reduce
from itertools import pairwise
from typing import Any

import numpy as np

from sparker.core.errors import InputError
from sparker.data.tabular.categorical import find_level_indices, normalise_value
from sparker.data.tabular.schema import find_column
from sparker.data.tabular.table import ColumnType, Table

MAX_QUERY_LENGTH = 2000
ARITHMETIC_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
COMPARISON_OPERATORS: dict[type, np.ufunc] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
FUNCTIONS = {
    name: getattr(np, name) for name in ("abs", "sqrt", "exp", "log", "sin", "cos", "sinh", "cosh")
}
TOKEN_PATTERN = re.compile(r"""('[^']*'|"[^"]*")|`([^`]*)`|&&?|\|\|?|~""")
"""A string literal, a column name in backticks, or a symbol for a Boolean operator."""
BOOLEAN_KEYWORDS = {"&": " and ", "|": " or ", "~": " not "}
QUOTED_NAME_FUNCTION = "__column__"


def apply_query(table: Table, query: str | None) -> Table:
    """Return the rows of `table` for which `query` holds. Applying it again has no effect."""
    if query is None or table.query == query:
        return table
    if not isinstance(query, str) or len(query) > MAX_QUERY_LENGTH:
        raise InputError(f"query must be a string of at most {MAX_QUERY_LENGTH:,} characters.")
    try:
        tree = ast.parse(TOKEN_PATTERN.sub(_convert_token, query).strip(), mode="eval")
        with np.errstate(all="ignore"):
            is_selected = _QueryEvaluator(table).evaluate_condition(tree.body)
    except (SyntaxError, RecursionError, OverflowError):
        raise InputError(
            f'query={query!r} is not a valid expression. Write it like "pt > 20 and colour == '
            "'red'\", with backticks around a column name that has spaces."
        ) from None
    indices = np.flatnonzero(is_selected)
    selection = table.select_rows(indices)
    selection.query, selection.selected_rows = query, indices
    selection.input_row_count = table.row_count
    selection.row_identifiers["input_row"] = indices
    return selection


def describe_selections(*tables: Table) -> list[str]:
    """Return a note for each distinct table that a query was applied to."""
    notes = (
        f"The query {table.query!r} selects {table.row_count:,} of the {table.input_row_count:,} "
        f"rows of {table.source}."
        for table in tables
        if table.query is not None
    )
    return list(dict.fromkeys(notes))


def _convert_token(match: re.Match[str]) -> str:
    """Convert pandas' syntax to Python's, in which & binds more tightly than a comparison."""
    if match[2] is not None:
        return f"{QUOTED_NAME_FUNCTION}({match[2]!r})"
    return match[1] or BOOLEAN_KEYWORDS[match[0][0]]


class _QueryEvaluator:
    """Evaluates the nodes of a query on the columns of one table."""

    def __init__(self, table: Table) -> None:
        self.table = table

    def evaluate_condition(self, node: ast.expr) -> np.ndarray:
        """Return a Boolean for each row. As in pandas, a missing value satisfies only ``!=``."""
        match node:
            case ast.BoolOp(operator, operands):
                combine = np.logical_and if isinstance(operator, ast.And) else np.logical_or
                return reduce(combine, map(self.evaluate_condition, operands))
            case ast.UnaryOp(ast.Not(), operand):
                return ~self.evaluate_condition(operand)
            case ast.Compare(first, operators, others):
                pairs = zip(operators, pairwise([first, *others]), strict=True)
                masks = (self._compare_nodes(operator, *pair) for operator, pair in pairs)
                return reduce(np.logical_and, masks)
            case ast.Call(ast.Name("isna"), [argument], []):
                return self.table.read_categories(self._require_column(argument)).level_indices < 0
        values = self._read_numbers(node)
        return (values != 0) & ~np.isnan(values)

    def _compare_nodes(self, operator: ast.cmpop, left: ast.expr, right: ast.expr) -> np.ndarray:
        if isinstance(operator, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Tuple):
            masks = (self._compare_nodes(ast.Eq(), left, element) for element in right.elts)
            is_member = reduce(np.logical_or, masks, np.zeros(self.table.row_count, bool))
            return is_member if isinstance(operator, ast.In) else ~is_member
        if type(operator) not in COMPARISON_OPERATORS:
            raise _create_unsupported_error(ast.Compare(left, [operator], [right]))
        if _is_string(right):
            operands = self._encode_string(operator, left, right)
        elif _is_string(left):
            operands = self._encode_string(operator, right, left)[::-1]
        else:
            operands = self._evaluate_numbers(left), self._evaluate_numbers(right)
        mask = COMPARISON_OPERATORS[type(operator)](*operands)
        if not np.ndim(mask):
            raise _create_unsupported_error(ast.Compare(left, [operator], [right]))
        return mask

    def _encode_string(
        self, operator: ast.cmpop, column_node: ast.expr, literal: ast.expr
    ) -> tuple[Any, Any]:
        """Return a column and a string as comparable numbers: seconds, or level indices."""
        column, text = self._require_column(column_node), ast.literal_eval(literal)
        if self.table.infer_type(column) == ColumnType.TIMES:
            return self.table.read_numbers(column), _parse_time(text)
        if not isinstance(operator, ast.Eq | ast.NotEq):
            raise InputError(f"query: text such as {text!r} has no order. Use ==, != or in.")
        levels, level_indices = self.table.read_categories(column)
        index = find_level_indices([normalise_value(text)], levels)[0]
        return level_indices, index if index >= 0 else np.nan

    def _evaluate_numbers(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(int() | float() as value):
                return value
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as value)):
                return -value
            case ast.UnaryOp(ast.USub(), operand):
                return -self._evaluate_floats(operand)
            case ast.BinOp(left, operator, right) if type(operator) in ARITHMETIC_OPERATORS:
                return ARITHMETIC_OPERATORS[type(operator)](
                    *map(self._evaluate_floats, (left, right))
                )
            case ast.Call(ast.Name(name), [argument], []) if name in FUNCTIONS:
                return FUNCTIONS[name](self._evaluate_floats(argument))
        return self._read_numbers(node)

    def _read_numbers(self, node: ast.expr) -> np.ndarray:
        column = self._require_column(node)
        if self.table.infer_type(column) == ColumnType.TEXT:
            name = self.table.names[column]
            raise InputError(
                f"query uses {name!r} as a number, but it is text in {self.table.source}. "
                f"Compare it with a quoted value, as in {name} == 'value'."
            )
        return self.table.read_numbers(column)

    def _evaluate_floats(self, node: ast.expr) -> np.ndarray:
        """Convert integers, whose arithmetic could overflow."""
        return np.asarray(self._evaluate_numbers(node), np.float64)

    def _require_column(self, node: ast.expr) -> int:
        match node:
            case ast.Name(name):
                pass
            case ast.Call(ast.Name(function), [ast.Constant(str(name))], []) if (
                function == QUOTED_NAME_FUNCTION
            ):
                pass
            case _:
                raise _create_unsupported_error(node)
        if name.casefold() not in self.table.indices_by_name:
            raise InputError(
                f"query names {name!r}, but {self.table.source} has no such column. "
                "Correct the name, or quote it if it is a value."
            )
        return find_column(self.table, name)


def _is_string(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, str)


def _parse_time(text: str) -> float:
    import pandas as pd

    timestamp = pd.to_datetime(text, errors="coerce", utc=True, format="ISO8601")
    if pd.isna(timestamp):
        raise InputError(f"query: {text!r} is not a date. Write dates as 2024-01-31.")
    return float(timestamp.timestamp())


def _create_unsupported_error(node: ast.expr) -> InputError:
    return InputError(
        f"query: {ast.unparse(node)[:60]!r} is not supported. Compare columns, using arithmetic, "
        f"and, or, not, in, and the functions isna, {', '.join(FUNCTIONS)}."
    )
