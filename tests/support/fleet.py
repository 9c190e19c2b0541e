"""The settings of a fleet whose stores the fixture `fleet` provides."""

import base64
import os

SHARED = {"redis": {"url_env": "FLEET_REDIS"}, "postgres": {"url_env": "FLEET_POSTGRES"}, "key_file": "key"}
OLD, NEW = (base64.b64encode(os.urandom(32)).decode() for _ in range(2))
