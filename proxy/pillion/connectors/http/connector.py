from typing import Any

from pillion.connectors.connector import Connector, Invocation


class HttpConnector(Connector):
    def __init__(self, *_: Any) -> None: ...

    async def invoke(self, invocation: Invocation) -> Any:
        raise NotImplementedError
