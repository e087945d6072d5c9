"""Find the amount of money of an event."""

from foldloom.draft.files import TableFile
from foldloom.draft.names import tokenize_name
from foldloom.readers.column_names import has_id_name
from foldloom.tables.expressions import quote_identifier
from foldloom.utils.arrow_columns import is_number

_AMOUNT_WORDS = ("revenue", "sales", "spend", "amount", "total", "price", "paid")  # best first
_SURCHARGE_WORDS = {"disc", "discount", "fee", "freight", "refund", "shipping", "tax"}
_QUANTITY_WORDS = {"qty", "quantity", "units"}


def find_amount_expression(file: TableFile) -> str | None:
    """Return the column or SQL expression for the amount of money in a row of `file`, or None."""
    words_by_column = {
        name: set(tokenize_name(name))
        for name in file.columns
        if is_number(file.data[name].type) and not has_id_name(name)
    }
    quantities = [name for name, words in words_by_column.items() if words & _QUANTITY_WORDS]
    for word in _AMOUNT_WORDS:
        for name, words in words_by_column.items():
            if word in words and not words & _SURCHARGE_WORDS and name not in quantities:
                if word == "price" and quantities:
                    return f"{quote_identifier(name)} * {quote_identifier(quantities[0])}"
                return name
    return None
