"""WebSocket messages. In a stream of them each chunk is one whole message, and its type says which sort."""

NORMAL, GOING_AWAY, POLICY_VIOLATION, FAILED = 1000, 1001, 1008, 1011
_NEVER_SENT = {0: NORMAL, 1005: NORMAL, 1006: FAILED}  # "no code" and "broken" (RFC 6455 §7.4.1)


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
        return cls(_NEVER_SENT.get(code, code).to_bytes(2) + reason.encode())

    @property
    def code(self) -> int:
        return int.from_bytes(self[:2])

    @property
    def reason(self) -> str:
        return self[2:125].decode(errors="ignore")
