"""WebSocket messages. In a stream of them each chunk is one whole message, and its type says which sort."""


class Message(bytes):
    pass


class Text(Message):
    pass


class Binary(Message):
    pass


class Close(Message):
    """Two bytes of code, then the reason (RFC 6455 §5.5.1)."""

    @classmethod
    def of(cls, code: int, reason: str = "") -> "Close":
        return cls((1000 if code in (0, 1005) else 1011 if code == 1006 else code).to_bytes(2) + reason.encode())

    @property
    def code(self) -> int:
        return int.from_bytes(self[:2])

    @property
    def reason(self) -> str:
        return self[2:125].decode(errors="ignore")
