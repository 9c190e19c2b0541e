"""The shapes in which APIs and tools really give values, and ordinary data that only looks like one."""

import asyncio
import base64
import json
import subprocess
import zipfile
from hashlib import sha256
from sys import executable

import pytest
from aiohttp import web

from pillion.masking.detectors.secrets import SHAPES, find_secrets
from tests.support.sidecar import code_of, eventually, rule, run

KEY = "ghp_0123456789abcdefghijklmnopqrstuvwxyz"
KEY_BLOCK = "-----BEGIN EC PRIVATE KEY-----\nMHcCAQEEIBkg\n-----END EC PRIVATE KEY-----\n"
MASK = {"response": ["all"], "fields": ["name"]}
LEAKS = [
    '{"columns": ["id", "name"], "rows": [[1, "Mira Holt"]]}',
    '{"fields": [{"name": "id"}, {"name": "name"}], "data": [[1, "Mira Holt"]]}',
    '{"values": [["id", "name"], [1, "Mira Holt"]]}',
    '[{"key": "name", "value": "Mira Holt"}]',
    "<table><tr><th>id</th><th>Name</th></tr><tr><td>1</td><td><b>Mira Holt</b></td></tr></table>",
    "Found:\n\n| id | name |\n|---|---|\n| 1 | Mira Holt |\n",
    "user:\n  name:\n    first: Mira\n    last: Holt\n",
    json.dumps({"text": "id,name\n1,Mira Holt\n"}),
    json.dumps({"text": 'Here:\n```json\n{"name": "Mira Holt"}\n```'}),
    "Here:\n```csv\nid,name\n1,Mira Holt\n```\n",
    '{"summary": "Mira Holt has two orders", "customer": {"name": "Mira Holt"}}',
    "\x1b[31mghp_Mira456789abcdefghijklmnopqrstuvwxyz\x1b[0m",
    r"ghp\_Mira456789abcdefghijklmnopqrstuvwxyz",
    "\x1b(Bghp_Mira456789abcdefghijklmnopqrstuvwxyz",
    '{\x1b[34m"name"\x1b[0m: \x1b[32m"Mira Holt"\x1b[0m}',
    "\x1b[1mid,name\x1b[0m\n1,Mira Holt\n",
    "| id | **Name** |\n|:-|:-|\n| 1 | Mira Holt |",
    "NAME        AGE\nMira Holt   3",
    "   id       name\n0   1  Mira Holt",
    json.dumps({"text": 'Result: {"columns": ["id", "name"], "rows": [[1, "Mira Holt"]]} done'}),
    '{"next_token": "ghp_Mira456789abcdefghijklmnopqrstuvwxyz"}',
    "https://app.example/AbCdEfGhIjKlMnOpQrStUvWxYzAbCdEfGhIjKlMnOp/ghp_Mira456789abcdefghijklmnopqrstuvwxyz",
    "DB_PASSWORD=Mira_secret",
    "password: Mira_secret",
    "args:\n  - --password\n  - Mira-2024",
    "- *Password:* Mira-2024",
    "**Password:** Mira-2024",
    "CREATE ROLE app PASSWORD 'Mira-2024';",
    "machine db.example login app password Mira-2024",
    "ENV DB_PASSWORD Mira-2024",
    '["--password", "Mira-2024"]',
]
ORDINARY = [
    'password = kwargs.pop("password")',
    "this.password = config.getPassword();",
    '{"Message-ID": "<20260101.12345@mail.example>", "dependency": "react@19.0.0-rc.canary"}',
    '{"next": "https://graph.example/users?$skiptoken=RFNwdAIAAQAAAD8xq7Lm2Zp9Kd4w"}',
    "https://b.s3.example/k?X-Amz-Credential=AKIAZ3MSJV2WQ7XK4B6D%2F20260101%2Fus-east-1%2Fs3%2Faws4_request&X-Amz-Signature="
    + "9f3a" * 16,
    '{"image": "' + "iVBORw0KGgo" * 30 + "/AKIAZ3MSJV2WQ7XK4B6D/" + "AAAANSUhEUg" * 30 + '"}',
]


@pytest.fixture
async def read(sidecar, shop):
    await sidecar.start(
        read=rule(shop.url("/**"), "GET", mask=MASK), save=rule(shop.url("/**"), "PUT", approval="none")
    )

    async def read(body):
        shop.answers("/it", body, media="text/plain")
        return await sidecar.agent.get(shop.url("/it"))

    return read


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.example[:20])
def test_each_shape_finds_its_example(shape):
    before, _, rest = shape.example.partition("«")
    secret, _, after = rest.partition("»")

    assert [hit[:2] for hit in find_secrets(before + secret + after)] == [(len(before), len(before + secret))]


async def test_no_shape_leaks(read):
    answers = [await read(body) for body in LEAKS]

    assert [answer.text for answer in answers if "Mira" in answer.text or "*" not in answer.text] == []


async def test_ordinary_data_is_left_alone(read):
    assert [(await read(body)).text for body in ORDINARY] == ORDINARY


def wrapped(text):
    return base64.b64encode(text.encode()).decode()


async def test_text_that_an_api_wraps_in_base64_is_masked_and_stays_wrapped(read):
    file = await read({"encoding": "base64", "content": base64.encodebytes(f"one\nTOKEN={KEY}\n".encode()).decode()})
    secret = await read({"kind": "Secret", "data": {"password": wrapped("hunter2-x")}})

    assert base64.b64decode(file.json()["content"]) == b"one\nTOKEN=********\n"
    assert base64.b64decode(secret.json()["data"]["password"], validate=True) == b"********"


@pytest.mark.parametrize("start", [b"??????", b"caf\xe9", b"a\x07", "密码".encode("gbk")])
async def test_wrapped_text_is_masked_whatever_its_charset_and_escapes(read, start):
    content = base64.b64encode(start + f" {KEY}".encode()).decode().replace("/", r"\/")

    answer = await read(f'{{"encoding": "base64", "content": "{content}"}}')

    assert base64.b64decode(answer.json()["content"]) == start + b" ********"


async def test_a_masked_secret_is_not_saved_back(read, sidecar, shop):
    given = await read({"kind": "Secret", "data": {"password": wrapped("hunter2-x")}})

    assert code_of(await sidecar.agent.put(shop.url("/file"), content=given.text)) == "bad_arguments"


@pytest.mark.parametrize("content", [KEY, KEY_BLOCK, f"the token:\n{KEY}\nkeep it", f"use {KEY} here"])
async def test_a_mask_that_was_given_is_not_saved_over_the_value(read, sidecar, shop, content):
    given = (await read(content)).text

    assert code_of(await sidecar.agent.put(shop.url("/file"), content=given)) == "bad_arguments"
    assert code_of(await sidecar.agent.put(shop.url("/log"), content="/********\n make: *** [all] Error 2")) == 200


async def test_binary_passes_only_where_the_rule_says_and_text_is_still_masked(sidecar, shop):
    agent = await sidecar.start(
        open=rule(shop.url("/open/*"), mask=MASK | {"binary": "pass"}), shut=rule(shop.url("/shut"), mask=MASK)
    )
    for path, body in {"/open/file": bytes(range(256)), "/shut": bytes(range(256)), "/open/text": KEY}.items():
        shop.answers(path, body, media="application/octet-stream")

    assert (await agent.get(shop.url("/open/file"))).content == bytes(range(256))
    assert (await agent.get(shop.url("/open/text"))).text == "********"
    assert code_of(await agent.get(shop.url("/shut"))) == "unmaskable"


@pytest.fixture
async def through_a_mask(sidecar, shop):
    await sidecar.start(fetch=rule(shop.url("/**"), effect="read", mask=MASK | {"binary": "pass"}))
    return {"http_proxy": sidecar.proxy_url(), "no_proxy": "", "NO_PROXY": "", "GIT_CONFIG_GLOBAL": "/dev/null"}


async def test_git_clones_under_a_mask(through_a_mask, sidecar, shop, tmp_path):
    origin, content = tmp_path / "origin", "call 138 0013 8000\n"
    await run("git", "init", origin)
    (origin / "note").write_text(content)
    await run("git", "add", "note", cwd=origin)
    await run("git", "-c", "user.name=Test", "-c", "user.email=test@mail.example", "commit", "-m", "one", cwd=origin)

    async def upload_pack(request):
        is_first = request.method == "GET"
        command = "git", "upload-pack", "--stateless-rpc", *["--advertise-refs"] * is_first, origin
        out = await asyncio.to_thread(subprocess.check_output, command, input=shop.requests[-1].body)
        media = f"application/x-git-upload-pack-{'advertisement' if is_first else 'result'}"
        return web.Response(body=b"001e# service=git-upload-pack\n0000" * is_first + out, content_type=media)

    shop.on("/repo/info/refs", upload_pack)
    shop.on("/repo/git-upload-pack", upload_pack)
    cloned = await run("git", "clone", shop.url("/repo"), tmp_path / "clone", env=through_a_mask)

    assert cloned.status == 0, cloned.err
    assert (tmp_path / "clone/note").read_text() == content
    assert await eventually(sidecar.records)


async def test_pip_installs_under_a_mask(through_a_mask, sidecar, shop, tmp_path):
    wheel = tmp_path / "thing-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("thing.py", "AUTHOR = 'nia@mail.example'")
        archive.writestr("thing-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: thing\nVersion: 1\n")
        archive.writestr("thing-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("thing-1.dist-info/RECORD", "")
    link = f'<a href="/{wheel.name}#sha256={sha256(wheel.read_bytes()).hexdigest()}">{wheel.name}</a>'
    shop.answers("/simple/thing/", f"<!DOCTYPE html><html><body>{link}</body></html>", media="text/html")
    shop.answers(f"/{wheel.name}", wheel.read_bytes(), media="application/octet-stream")

    options = "--isolated", "--no-cache-dir", "--disable-pip-version-check", "--index-url", shop.url("/simple")
    command = executable, "-m", "pip", "install", *options, "--target", tmp_path / "site", "thing"
    installed = await run(*command, env=through_a_mask | {"PIP_CONFIG_FILE": "/dev/null"})

    assert installed.status == 0, installed.err
    assert (tmp_path / "site/thing.py").read_text() == "AUTHOR = 'nia@mail.example'"
    assert await eventually(sidecar.records)
