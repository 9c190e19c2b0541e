"""One JSON object a line, on standard error. An exception's own message is left out: it may quote a call."""

import json
import logging
import traceback

from pillion.audit.record import timestamp

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "color_message"}


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        message = record.getMessage().strip()
        entry: dict[str, object] = {
            "time": timestamp(),
            "level": record.levelname.lower(),
            # asyncio lists the objects at hand below its first line.
            "message": message if record.name.startswith("pillion") else message.partition("\n")[0],
        }
        entry |= {name: value for name, value in vars(record).items() if name not in _STANDARD}
        if record.exc_info and record.exc_info[0]:
            frames = traceback.extract_tb(record.exc_info[2])
            entry["error"] = record.exc_info[0].__name__
            entry["at"] = [f"{frame.filename}:{frame.lineno} {frame.name}" for frame in frames[-8:]]
        return json.dumps(entry, default=str)


def log_as_json(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("pillion").setLevel(level.upper())
