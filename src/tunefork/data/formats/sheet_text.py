"""A worksheet from which any text or number comes back unchanged. Importing this loads XlsxWriter."""

import re

from xlsxwriter.worksheet import Worksheet

from tunefork.runtime.errors import TuneforkError

# Control characters, an underscore that could open an escape, and what some XlsxWriters take for their own markup.
_ESCAPED = re.compile(r"[\x00-\x08\x0b-\x1f]|_(?=x[0-9a-fA-F]{4})|\A<(?=r>.*</r>\Z)", re.DOTALL)
_NOT_XML = re.compile("[\ufffe\uffff]")


class _AllDigits(float):
    def __format__(self, spec: str) -> str:
        return repr(self).upper().removesuffix(".0")


class ExactSheet(Worksheet):  # type: ignore[misc]
    def _xml_number_element(self, number: float, attributes: object = ()) -> None:
        """XlsxWriter would keep 16 digits, where a float can need 17."""
        super()._xml_number_element(_AllDigits(number), attributes)

    @staticmethod
    def _escape_control_characters(data: object) -> object:
        """Spell characters as `_xHHHH_`. XlsxWriter's own method misses escapes that overlap, as in `_x005F_x0041_`."""
        if not isinstance(data, str):
            return data
        if found := _NOT_XML.search(data):
            problem = f"a workbook cannot hold U+{ord(found[0]):X}, which is no character, in {data[:60]!r}"
            raise TuneforkError(problem, "Remove it, or write CSV or Parquet.")
        return _ESCAPED.sub(lambda match: f"_x{ord(match[0]):04X}_", data)
