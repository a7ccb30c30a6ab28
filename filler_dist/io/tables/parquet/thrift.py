"""Thrift's compact encoding, as far as it takes to edit a Parquet footer.

Libraries decode by a schema, and drop the fields that it lacks. This keeps every field, so a footer
of any later release of Parquet comes through.
"""

import io
from typing import Any, NamedTuple

STOP, TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, MAP, STRUCT = range(13)
LONG_LIST = 15  # from this length on, it follows the header


class Value(NamedTuple):
    kind: int
    content: Any  # an integer, bytes, a `Struct`, or a list's (kind, contents)


Struct = dict[int, Value]  # by the fields' numbers


def loads(data: bytes) -> Struct:
    return dict(_read(io.BytesIO(data), STRUCT))


def dumps(struct: Struct) -> bytes:
    """A struct inside it may be given as the bytes that this made of it."""
    _write(out := bytearray(), STRUCT, struct)
    return bytes(out)


def _read(source: io.BytesIO, kind: int) -> Any:
    if kind in (I16, I32, I64):
        zigzag = _read_varint(source)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if kind == BINARY:
        return source.read(_read_varint(source))
    if kind in (LIST, SET):
        size, inner = divmod(source.read(1)[0], 16)
        size = _read_varint(source) if size == LONG_LIST else size
        return inner, [_read(source, inner) for _ in range(size)]
    if kind != STRUCT:
        return source.read({TRUE: 1, FALSE: 1, BYTE: 1, DOUBLE: 8}[kind])
    fields, number = {}, 0
    while header := source.read(1)[0]:
        step, inner = divmod(header, 16)
        number = number + step if step else _read(source, I16)
        # A boolean field is all in its kind.
        fields[number] = Value(inner, b"" if inner in (TRUE, FALSE) else _read(source, inner))
    return fields


def _read_varint(source: io.BytesIO) -> int:
    number = shift = 0
    while (byte := source.read(1)[0]) >= 128:
        number, shift = number | (byte - 128) << shift, shift + 7
    return number | byte << shift


def _write(out: bytearray, kind: int, content: Any) -> None:
    if kind in (I16, I32, I64):
        _write_varint(out, (content << 1) ^ (content >> 63))
    elif isinstance(content, bytes):
        if kind == BINARY:
            _write_varint(out, len(content))
        out += content
    elif kind in (LIST, SET):
        inner, items = content
        out.append(16 * min(len(items), LONG_LIST) + inner)
        if len(items) >= LONG_LIST:
            _write_varint(out, len(items))
        for item in items:
            _write(out, inner, item)
    else:
        last = 0
        for number, (inner, value) in sorted(content.items()):
            is_near, step, last = number - last < 16, number - last, number
            out.append(16 * step * is_near + inner)
            if not is_near:
                _write(out, I16, number)
            _write(out, inner, value)
        out.append(STOP)


def _write_varint(out: bytearray, number: int) -> None:
    while number >= 128:
        out.append(128 | number & 127)
        number >>= 7
    out.append(number)
