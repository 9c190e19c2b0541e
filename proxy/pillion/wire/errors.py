class Unreadable(ValueError):
    """Input that is malformed, or that two parsers could read differently. The message never quotes a value."""


class NotText(Unreadable):
    pass


class TooLarge(Unreadable):
    def __init__(self, limit: int) -> None:
        super().__init__(f"it is larger than the limit of {limit:,} bytes (max_body)")
