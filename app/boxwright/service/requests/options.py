"""A job's options, read from the query string and from form fields."""

from functools import cache
from pathlib import PureWindowsPath
from types import UnionType
from typing import Annotated, get_args, get_origin

from fastapi import Request
from pydantic import ValidationError

from boxwright.errors import OptionError
from boxwright.options import FILE_OPTIONS, OptionFile, Options
from boxwright.service.settings import Settings
from boxwright.text import decode_text, quote_value, truncate_text


class RequestOptions:
    """Collects option values. None is treated as a path: a file option holds uploaded bytes."""

    def __init__(self, request: Request, options_class: type[Options], settings: Settings) -> None:
        self.options_class, self._settings = options_class, settings
        self._query = request.query_params.multi_items()
        self._fields: dict[str, tuple[str, bytearray]] = {}
        self._text_bytes = 0
        content_type = request.headers.get("content-type", "")
        self.has_form = content_type.lower().startswith("multipart/form-data")
        values = self.get_values()
        for name in values.keys() & FILE_OPTIONS:
            detail = f"Option {name} is in the URL. Send it in a form, as in: curl -F {name}=@FILE"
            raise OptionError("invalid_option", detail, [name])
        try:  # reject invalid options before the upload
            options_class.model_validate(values)
        except ValidationError as error:
            # An error without a location is a conflict, which a form field may still resolve.
            if error.errors()[0]["loc"] or not self.has_form:
                options_class.parse_values(values)

    def start_part(self, field: str, filename: str) -> None:
        if filename and field not in FILE_OPTIONS:
            detail = f"Option {field} came as a file. Send its text, as in: curl -F '{field}=<FILE'"
            raise OptionError("invalid_option", detail, [field])
        if field in self._fields:
            raise _build_duplicate_error(field)
        self._fields[field] = filename, bytearray()

    def write_chunk(self, chunk: memoryview) -> None:
        field, (_, content) = next(reversed(self._fields.items()))
        content += chunk
        if field in FILE_OPTIONS:
            self._settings.check_limit("max_config_bytes", len(content), f"Bytes in the {field}")
        else:
            self._text_bytes += len(chunk)
            self._settings.check_limit("max_option_bytes", self._text_bytes, "Bytes of options")

    def get_values(self) -> dict[str, object]:
        """Return the input of `Options.parse_values`."""
        items, files = list(self._query), {}
        for field, (filename, content) in self._fields.items():
            if not content and not filename:  # a browser sends this for an unset field
                continue
            if field in FILE_OPTIONS:  # PureWindowsPath splits at both kinds of slash
                name = truncate_text(PureWindowsPath(filename).name) or field
                files[field] = OptionFile(name, bytes(content))
            else:
                items.append((field, decode_text(content)))
        texts: dict[str, list[str]] = {}
        for name, text in items:
            if name in texts and name not in _find_list_options(self.options_class):
                raise _build_duplicate_error(name)
            texts.setdefault(name, []).append(text)
        return {**{name: ",".join(parts) for name, parts in texts.items()}, **files}


def _build_duplicate_error(name: str) -> OptionError:
    detail = f"Option {quote_value(name)} is given twice."
    return OptionError("invalid_option", detail, [truncate_text(name)])


@cache
def _find_list_options(options_class: type[Options]) -> set[str]:
    """Return the options whose repeated values are concatenated."""
    fields = options_class.model_fields
    return {name for name, field in fields.items() if _is_collection(field.annotation)}


def _is_collection(annotation: object) -> bool:
    if (origin := get_origin(annotation)) in (Annotated, UnionType):
        return any(map(_is_collection, get_args(annotation)))
    return origin in (list, dict)
