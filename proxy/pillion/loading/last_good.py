"""Keeps the rules that were last in force, for a start at which a team's are broken or the rule store is down."""

import json
from pathlib import Path

from pillion.policy.files import StoredRules, packed_files, unpacked_files
from pillion.policy.policy import Policy
from pillion.storage.files import StoreError, write_atomically

FILE_NAME = "last-good-rules.json"
_FORMAT = 1


class LastGood:
    def __init__(self, data: Path) -> None:
        self._path = data / FILE_NAME

    def read(self) -> StoredRules:
        try:
            kept = json.loads(self._path.read_bytes())
            if kept["format"] > _FORMAT:
                raise StoreError(f"{self._path} has format {kept['format']} and this Pillion reads {_FORMAT}; upgrade")
            return StoredRules(kept["number"], unpacked_files(kept["files"]), tuple(kept["teams"]))
        except (FileNotFoundError, PermissionError):  # a command may run as another user than the sidecar
            return StoredRules()
        except (ValueError, LookupError, TypeError):
            raise StoreError(f"{self._path} is damaged; delete it, and Pillion starts on the current rules") from None

    def write(self, policy: Policy, number: int) -> None:
        if policy.teams or policy.config.rule_store != "files":
            files = packed_files(file for each in policy.with_teams for file in each.files)
            kept = {"format": _FORMAT, "number": number, "teams": list(policy.teams), "files": files}
            write_atomically(self._path, json.dumps(kept).encode())
        else:
            self._path.unlink(missing_ok=True)
