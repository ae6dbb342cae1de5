"""How internal records are stored: one byte of format version, then MessagePack."""

from typing import Generic, TypeVar

import msgspec
from xxhash import xxh3_64_digest

from streaming.errors import StoredFormatError, require_format

T = TypeVar("T")
_encode = msgspec.msgpack.Encoder().encode
_CHECKSUM_BYTES = 8


class Codec(Generic[T]):
    """Writes and reads one type of record. With `checksum`, bytes that were altered on the way are refused.

    >>> numbers = Codec("a list", list[int])
    >>> numbers.decode(numbers.encode([1, 2]))
    [1, 2]
    """

    def __init__(self, name: str, shape: type[T], *, version: int = 1, checksum: bool = False) -> None:
        self._name = name
        self._version = version
        self._checksum = checksum
        self._decode = msgspec.msgpack.Decoder(shape).decode

    def encode(self, record: T) -> bytes:
        body = _encode(record)
        return b"%c%b%b" % (self._version, xxh3_64_digest(body) if self._checksum else b"", body)

    def decode(self, data: bytes) -> T:
        require_format(self._name, found=data[0] if data else 0, supported=self._version)
        body = memoryview(data)[1 + self._checksum * _CHECKSUM_BYTES :]
        if self._checksum and xxh3_64_digest(body) != data[1 : 1 + _CHECKSUM_BYTES]:
            raise StoredFormatError(f"{self._name} is damaged: its checksum does not match")
        try:
            return self._decode(body)
        except msgspec.DecodeError as error:
            raise StoredFormatError(f"{self._name} is damaged: {error}") from None
