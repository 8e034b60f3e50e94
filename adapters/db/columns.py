"""Column types: text that every database takes, and JSON that is read back as typed values."""

from functools import cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import JSON, String, TypeDecorator

from .values import CaseKey


def storable(text: str) -> str:
    """The text without what databases refuse: NUL, and file names' bytes that are not UTF-8."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "")


@cache
def adapter(kind: Any) -> TypeAdapter:
    """Makes the type's converter when it is first needed, as most commands read few types."""
    return TypeAdapter(kind)


class Text(TypeDecorator):
    impl, cache_ok = String, True

    def process_bind_param(self, value: str | None, dialect: object) -> str | None:
        return value and storable(value)


class Json(TypeDecorator):
    """Holds a value of `kind`, which may be made of dataclasses, tuples and enums."""

    impl, cache_ok = JSON, True

    def __init__(self, kind: Any) -> None:
        super().__init__(none_as_null=True)
        self.kind = kind

    def process_bind_param(self, value: Any, dialect: object) -> Any:
        # Warnings would quote the value, which may hold an ID.
        return None if value is None else adapter(self.kind).dump_python(value, warnings=False)

    def process_result_value(self, value: Any, dialect: object) -> Any:
        return None if value is None else adapter(self.kind).validate_python(value)


class CaseKeyText(TypeDecorator):
    impl, cache_ok = String, True

    def process_bind_param(self, value: CaseKey | None, dialect: object) -> str | None:
        return str(value) if value else None

    def process_result_value(self, value: str | None, dialect: object) -> CaseKey | None:
        return CaseKey.parse(value) if value else None
