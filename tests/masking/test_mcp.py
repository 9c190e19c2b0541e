import json

import pytest

from pillion.masking import styles
from pillion.masking.fields import Fields
from pillion.masking.finder import Finder
from pillion.masking.masker import Masker
from pillion.protocols.mcp.masking import mask_message

PHONE = "13800138000"
MASKER = Masker(Finder(["phone"]), styles.partial, Fields(["salary"]))


@pytest.mark.parametrize(
    "result",
    [
        {"_meta": {PHONE: 1, "n": int(PHONE), "salary": "13800 a month", "about": {"role": PHONE}}},
        {"customer": {"method": PHONE, "type": PHONE}, "salary": 13800},
        {"inputRequests": {"a": {"params": {"requestedSchema": {"properties": {"p": {"enum": [PHONE]}}}}}}},
    ],
)
def test_data_is_masked_wherever_a_server_puts_it(result):
    masked = mask_message(MASKER, {"jsonrpc": "2.0", "id": PHONE, "result": result})

    assert masked["id"] == PHONE and "13800" not in json.dumps(masked["result"])
