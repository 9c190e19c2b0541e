"""boto3 with stand-in keys: against SeaweedFS, which verifies signatures, and against mocks of the JSON and query APIs."""

import asyncio
import io
import os
import sys
from contextlib import asynccontextmanager, closing, suppress

import boto3
import pytest
from aiohttp import web
from botocore.config import Config
from botocore.exceptions import ClientError

from tests.support.servers import S3_KEYS, own_server
from tests.support.sidecar import code_of, rule

S3 = {"service": "s3", "region": "eu-west-1"}


@pytest.fixture(autouse=True)
def credentials(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    keys = {"ACCESS_KEY_ID": S3_KEYS["accessKey"], "SECRET_ACCESS_KEY": S3_KEYS["secretKey"]}
    for name, value in (
        keys | {"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": os.devnull, "SHARED_CREDENTIALS_FILE": os.devnull}
    ).items():
        monkeypatch.setenv(f"AWS_{name}", value)


def client_of(sidecar, service, url):
    config = Config(
        proxies=dict.fromkeys(("http", "https"), sidecar.proxy_url()),
        signature_version="s3v4" if service == "s3" else None,
        retries={"max_attempts": 0},
    )
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    return boto3.Session().client(
        service, "eu-west-1", endpoint_url=url, verify=str(sidecar.folder / "ca-bundle.pem"), config=config, **keys
    )


def wait_for_volumes(url, bucket):
    """SeaweedFS takes calls before it can store anything, and makes a bucket's volumes at its first write."""
    keys = {"aws_access_key_id": S3_KEYS["accessKey"], "aws_secret_access_key": S3_KEYS["secretKey"]}
    config = Config(proxies={}, retries={"max_attempts": 8, "mode": "standard"})
    direct = boto3.Session().client("s3", "eu-west-1", endpoint_url=url, config=config, **keys)
    direct.put_object(Bucket=bucket, Key="first", Body=os.urandom(1_000_000))


def error_of(call, **arguments):
    with pytest.raises(ClientError) as raised:
        call(**arguments)
    return raised.value.response["Error"]["Code"]


@asynccontextmanager
async def behind_tls(port, authority):
    """boto3 sends aws-chunked bodies only over TLS."""

    async def copy(reader, writer):
        with closing(writer), suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)
                await writer.drain()

    async def relay(reader, writer):
        answers, onward = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(copy(reader, onward), copy(answers, writer))

    (context := authority.context_for("localhost")).set_alpn_protocols(["http/1.1"])
    async with await asyncio.start_server(relay, "127.0.0.1", 0, ssl=context) as server:
        yield f"https://localhost:{server.sockets[0].getsockname()[1]}"


async def test_uploads_downloads_and_ranges_are_signed_after_masking(sidecar, upstream_ca):
    large, key = os.urandom(20_000_000), "a b+c/订单=1&x.bin"

    def use(url):
        s3 = client_of(sidecar, "s3", url)
        s3.create_bucket(Bucket=(name := f"b{len(url)}"))
        bucket = {"Bucket": name}
        wait_for_volumes(server.url, name)
        s3.upload_fileobj(io.BytesIO(large), name, f"kept/{key}")
        s3.put_object(**bucket, Key="streamed/a", Body=large)
        for each in f"kept/{key}", "streamed/a":
            s3.download_fileobj(name, each, copy := io.BytesIO())
            assert copy.getvalue() == large
        assert s3.get_object(**bucket, Key="streamed/a", Range="bytes=5-9")["Body"].read() == large[5:10]
        assert [each["Key"] for each in s3.list_objects_v2(**bucket, Prefix="kept/a b+")["Contents"]] == [f"kept/{key}"]
        s3.put_object(**bucket, Key="masked/a", Body=b"call 13800138000")
        assert s3.get_object(**bucket, Key="masked/a")["Body"].read() == b"call 138****8000"
        assert error_of(s3.copy_object, **bucket, Key="kept/b", CopySource=f"{name}/streamed/a") == "not_allowed"
        assert error_of(s3.head_object, **bucket, Key="unsigned/a") == "403"
        return s3.generate_presigned_url("get_object", bucket | {"Key": "masked/a"})

    async with own_server("s3") as server, behind_tls(server.port, upstream_ca) as secure:
        rules = {}
        for n, url in enumerate((server.url, secure)):
            rules[f"kept{n}"] = rule(f"{url}/**", aws=S3, approval="none")
            rules[f"streamed{n}"] = rule(f"{url}/*/streamed/*", aws=S3, approval="none", retry="none")
            rules[f"masked{n}"] = rule(f"{url}/*/masked/*", aws=S3, approval="none", mask={"request": "phone"})
            rules[f"unsigned{n}"] = rule(f"{url}/*/unsigned/*", "HEAD")
        await sidecar.start(**rules)
        for url in server.url, secure:
            assert (await sidecar.agent.get(await asyncio.to_thread(use, url))).text == "call 138****8000"


async def test_a_held_upload_is_known_again_under_a_new_signature(sidecar, bank):
    bank.answers("/files/a")
    await sidecar.start(put=rule(bank.url("/**"), "PUT", aws=S3))
    s3, upload = client_of(sidecar, "s3", bank.origin), {"Bucket": "files", "Key": "a", "Body": b"text"}
    assert await asyncio.to_thread(error_of, s3.put_object, **upload) == "approval_pending"
    await sidecar.approve_all()

    await asyncio.to_thread(s3.put_object, **upload)

    [sent] = bank.requests
    assert (sent.body, sent.headers["x-amz-checksum-crc32"], "SIDECARKEY/" in sent.headers["authorization"]) == (
        b"text",
        "O4unxw==",
        True,
    )


async def test_a_rule_names_the_actions_of_the_json_and_query_apis(sidecar, shop, bank):
    shop.answers(
        "/", "<GetCallerIdentityResponse><GetCallerIdentityResult/></GetCallerIdentityResponse>", media="text/xml"
    )

    def allowing(upstream, service, actions, **keys):
        return rule(
            upstream.url("/"), "POST", aws={"service": service, "region": "eu-west-1", "actions": actions}, **keys
        )

    await sidecar.start(
        read=allowing(bank, "dynamodb", ["Get*", "Query"], effect="read", when="args.TableName == 'orders'"),
        write=allowing(bank, "dynamodb", "PutItem"),
        who=allowing(shop, "sts", "GetCallerIdentity", effect="read"),
    )

    def use():
        tables, sts, item = (
            client_of(sidecar, "dynamodb", bank.origin),
            client_of(sidecar, "sts", shop.origin),
            {"id": {"S": "1"}},
        )
        tables.get_item(TableName="orders", Key=item)
        sts.get_caller_identity()
        return [
            error_of(tables.get_item, TableName="payroll", Key=item),
            error_of(tables.put_item, TableName="orders", Item=item),
            error_of(tables.delete_table, TableName="orders"),
            error_of(sts.get_session_token),
        ]

    assert await asyncio.to_thread(use) == ["bad_arguments", "approval_pending", "not_allowed", "not_allowed"]
    assert "0 changed" in (await sidecar.cli("replay", "--rules", "rules")).out
    for query, body, headers in (
        ("?Action=GetCallerIdentity", "Action=GetSessionToken", {}),
        ("", "Action=GetCallerIdentity&action=GetSessionToken", {}),
        ("", "Action=GetSessionToken", {"x-amz-target": "Sts.GetCallerIdentity"}),
    ):
        headers |= {"content-type": "application/x-www-form-urlencoded"}
        assert code_of(await sidecar.agent.post(shop.url(f"/{query}"), content=body, headers=headers)) == "not_allowed"
    assert len(shop.requests) == len(bank.requests) == 1


async def test_expiring_credentials_are_refreshed_and_never_reach_the_agent(sidecar, shop, monkeypatch):
    script = "import json, time; print(json.dumps({'Version': 1, 'AccessKeyId': 'K', 'SecretAccessKey': 'S' * 20, 'SessionToken': f'session-{time.time_ns()}', 'Expiration': time.strftime('%FT%TZ', time.gmtime(time.time() + 120))}))"
    (sidecar.folder / "aws").write_text(f'[default]\ncredential_process = {sys.executable} -c "{script}"\n')
    await sidecar.start(any=rule(shop.url("/**"), "GET", aws=S3))
    assert S3_KEYS["secretKey"] not in (await sidecar.cli("exec", "--agent", "bot", "env")).out
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    assert "no AWS credentials" in (await sidecar.agent.get(shop.url("/a"))).text
    monkeypatch.setenv("AWS_CONFIG_FILE", str(sidecar.folder / "aws"))

    async def echo(request):
        return web.json_response(dict(request.headers), status=403)

    shop.on("/a", echo)
    assert ["session-" in (await sidecar.agent.get(shop.url("/a"))).text for _ in range(2)] == [False, False]
    assert len({each.headers["x-amz-security-token"] for each in shop.requests}) == 2
