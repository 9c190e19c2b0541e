import email

import jwt
import pytest
import yaml

from tests.support.sidecar import ENVIRONMENT, rule, served

TEXT = {"type": "string"}
GET = served("crm", request={"path": "/users/{id}"}, params={"id": TEXT, "tag": TEXT | {"required": False}})


def crm(sidecar, shop, **keys):
    sidecar.configure(connectors={"crm": {"type": "http", "base_url": shop.url("/v1"), **keys}})


async def test_an_argument_stays_one_segment_one_parameter_or_one_value(sidecar, shop):
    crm(sidecar, shop, headers={"X-Key": {"value_env": "SHOP_KEY"}})
    post = served("crm", request={"method": "POST", "path": "/notes"}, params={"text": TEXT}, approval="none")
    await sidecar.start({"deny": [{"url": shop.url("/v1/users/root")}]}, get=GET, post=post)
    shop.answers("/v1/notes", {"echo": ENVIRONMENT["SHOP_KEY"]})

    await sidecar.invoke("get", id="a?b#c", tag="x&y=z")
    posted = await sidecar.invoke("post", text='"}')
    refused = [(await sidecar.invoke("get", id=id)).json()["code"] for id in ("..", "a/b", "", "ROOT")]

    assert [each.target for each in shop.requests] == ["/v1/users/a%3Fb%23c?tag=x%26y%3Dz", "/v1/notes"]
    assert shop.requests[1].json == {"text": '"}'} and shop.requests[1].headers["x-key"] == ENVIRONMENT["SHOP_KEY"]
    assert "4711" not in posted.text
    assert refused == ["bad_arguments"] * 3 + ["not_allowed"]


async def test_a_signed_jwt_names_the_caller_through_either_route(sidecar, shop, monkeypatch):
    monkeypatch.setenv("JWT_KEY", key := "k" * 32)
    crm(sidecar, shop, jwt={"key_env": "JWT_KEY", "audience": "crm"})
    await sidecar.start(get=GET, any=rule(shop.url("/v1/**"), "GET"))

    await sidecar.invoke("get", id="7")
    await sidecar.direct().get("/to/crm/users/7")

    tokens = [each.headers["authorization"].split()[1] for each in shop.requests]
    assert [jwt.decode(token, key, ["HS256"], audience="crm")["sub"] for token in tokens] == ["bot", "bot"]


async def test_an_oauth_token_is_fetched_once_and_again_when_it_is_refused(sidecar, shop, bank):
    crm(sidecar, shop, oauth={"token_url": bank.url("/token"), "client_id": "me", "client_secret_env": "SHOP_KEY"})
    bank.answers("/token", {"access_token": "granted-token", "expires_in": 3600})
    shop.answers("/v1/users/stale", status=401)
    await sidecar.start(get=GET)

    for id in "1", "2", "stale", "3":
        await sidecar.invoke("get", id=id)

    assert {each.headers["authorization"] for each in shop.requests} == {"Bearer granted-token"}
    assert [each.body for each in bank.requests] == [b"grant_type=client_credentials"] * 2


DOCUMENT = """
openapi: 3.0.3
info: {title: "Pets\\nversion: 2"}
servers: [{url: "{origin}/v1", variables: {origin: {default: "ORIGIN"}}}]
paths:
  /pets/{pet.id}:
    parameters: [{$ref: "#/components/parameters/Id"}]
    get: {operationId: getPet, summary: "Fetch: one pet", parameters: [{name: on, in: query, schema: {enum: [yes, 010x]}}]}
    put:
      requestBody: {content: {application/json: {schema: {$ref: "#/components/schemas/Pet"}}}}
components:
  parameters: {Id: {name: pet.id, in: path, required: true, schema: {type: integer, minimum: 1, exclusiveMinimum: true}}}
  schemas:
    Pet: {type: object, required: [name], properties: {name: {type: string, pattern: "(?!x)"}, mother: {$ref: "#/components/schemas/Pet"}}}
"""


@pytest.mark.parametrize("way", [[], ["--connector", "crm"]])
async def test_an_imported_document_gives_rules_that_work(sidecar, shop, way):
    crm(sidecar, shop)
    (sidecar.folder / "api.yaml").write_text(DOCUMENT.replace("ORIGIN", shop.origin), "utf-8-sig", newline="\r\n")

    draft = await sidecar.cli("import", "openapi", "api.yaml", "--role", "support", *way)
    agent = await sidecar.start(draft.out)

    assert list(yaml.safe_load(draft.out)["capabilities"]) == ["get_pet", "put_pets_pet_id"]
    got = await (sidecar.invoke("get_pet", pet_id=7, on="yes") if way else agent.get(shop.url("/v1/pets/7?on=yes")))
    put = await (sidecar.invoke("put_pets_pet_id", pet_id=7, name="Rex") if way else agent.put(shop.url("/v1/pets/7")))
    assert (got.status_code, put.status_code, shop.requests[0].target) == (200, 428, "/v1/pets/7?on=yes")
    assert "not an OpenAPI" in (await sidecar.cli("import", "openapi", "sidecar.yaml")).err


async def test_awkward_operations_are_imported_and_sent_as_their_document_means(sidecar, shop):
    def taking(media, **schema):
        return {"requestBody": {"content": {f"application/{media}": {"schema": {"type": "object", **schema}}}}}

    form = "x-www-form-urlencoded"
    paths = {
        "/list?kind=all#plain": {"get": {"operationId": "list"} | taking(form, properties={})},
        "/pay": {"post": {"operationId": "pay"} | taking(form, properties={"items": {"type": "array"}})},
        "/file": {"delete": {"operationId": "remove"} | taking("json", properties={"sha": {"type": "string"}})},
    }
    crm(sidecar, shop)
    (sidecar.folder / "api.yaml").write_text(yaml.safe_dump({"openapi": "3.0.0", "paths": paths}))
    draft = await sidecar.cli("import", "openapi", "api.yaml", "--role", "support", "--connector", "crm")
    await sidecar.start(
        **{
            n: keys | ({} if n == "list" else {"approval": "none"})
            for n, keys in yaml.safe_load(draft.out)["capabilities"].items()
        }
    )

    await sidecar.invoke("list")
    await sidecar.invoke("pay", items=[{"price": "p", "tax": ["t"]}])
    await sidecar.invoke("remove", body={"sha": "a"})
    await sidecar.invoke("remove")

    assert (await sidecar.invoke("pay", items=[{"a][b": 1}])).json()["code"] == "bad_arguments"
    assert [(each.target, each.body) for each in shop.requests] == [
        ("/v1/list?kind=all", b""),
        ("/v1/pay", b"items%5B0%5D%5Bprice%5D=p&items%5B0%5D%5Btax%5D%5B0%5D=t"),
        ("/v1/file", b'{"sha":"a"}'),
        ("/v1/file", b""),
    ]


async def test_a_result_says_what_was_created_and_that_more_pages_follow(sidecar, shop):
    crm(sidecar, shop)
    await sidecar.start(add=served("crm", request={"path": "/a"}, mask={"response": "phone"}))
    shop.answers("/v1/a", [], 201, {"Location": "/a/13800138000", "Link": '</a?page=2>; rel="next"'})

    answer = await sidecar.invoke("add")

    assert answer.json() == {"result": [], "location": "/a/138****8000", "link": '</a?page=2>; rel="next"'}
    assert answer.headers["link"] == answer.json()["link"]


AWKWARD = """
openapi: 3.0.3
servers: [{url: ORIGIN/v1}]
paths:
  /responses: {post: {operationId: respond}}
  /responses?beta=true: {post: {operationId: respondBeta}}
  /chat:
    post:
      operationId: chat
      requestBody:
        content:
          application/merge-patch+json:
            schema:
              allOf:
                - allOf: [{properties: {n: {type: integer, maximum: "5000", pattern: "("}}}]
                - {required: [model], properties: {model: {type: string}}}
  /contents/{path}:
    get:
      operationId: 查询文件
      summary: 查询订单
      parameters:
        - {name: path, in: path, x-multi-segment: true}
        - {name: expand, in: query, style: deepObject, schema: {type: array, items: {}}}
        - {name: ids, in: query, explode: false, schema: {type: array, items: {}}}
  /messages: {post: {operationId: mcp, summary: Send an SMS, parameters: null}}
  /wild/**: {get: {}}
  /assets: {post: {operationId: upload, servers: [{url: "https://uploads.example"}]}}
  /markdown: {post: {operationId: render, requestBody: {content: {text/plain: {schema: {type: string}}}}}}
  /files:
    post:
      operationId: store
      requestBody: {content: {multipart/form-data: {schema: {properties: {file: {type: string, format: binary}, purpose: {}}}}}}
"""


async def imported(sidecar, shop, *way):
    crm(sidecar, shop)
    (sidecar.folder / "api.yaml").write_text(AWKWARD.replace("ORIGIN", shop.origin))
    draft = (await sidecar.cli("import", "openapi", "api.yaml", "--role", "support", *way)).out
    assert "description: 查询订单" in draft
    return draft


async def test_a_draft_for_the_proxy_has_no_ties_and_keeps_each_operations_server(sidecar, shop):
    agent = await sidecar.start(draft := await imported(sidecar, shop))

    assert "respond covers its URL: respond_beta" in draft and "https://uploads.example/assets" in draft
    assert (await agent.get(shop.url("/v1/contents/src/a.py"))).status_code == 200
    assert (await agent.post(shop.url("/v1/messages"))).status_code == 428
    assert (await agent.get(shop.url("/v1/wild/a"))).status_code == 403


async def test_each_kind_of_body_and_list_is_sent_as_the_document_says(sidecar, shop):
    draft = await imported(sidecar, shop, "--connector", "crm")
    rules = yaml.safe_load(draft)["capabilities"]
    await sidecar.start(**{name: keys | {"effect": "read"} for name, keys in rules.items()})

    await sidecar.invoke("get_contents_path", path="src/a.py", expand=["a"], ids=[1, 2])
    await sidecar.invoke("chat", model="m", n=5000)
    await sidecar.invoke("render", body="# Hi")
    await sidecar.invoke("store", file="a,b", purpose="batch")
    refused = [await sidecar.invoke("chat", **each) for each in ({"n": 1}, {"model": "m", "n": 5001})]
    refused.append(await sidecar.invoke("get_contents_path", path="a/../../b"))

    got, patched, rendered, stored = shop.requests
    assert {each.json()["code"] for each in refused} == {"bad_arguments"}
    assert "Not drafted: pattern: (" in draft and "needs a connector for https://uploads.example" in draft
    assert got.target == "/v1/contents/src/a.py?expand%5B0%5D=a&ids=1%2C2"
    assert patched.headers["content-type"] == "application/merge-patch+json"
    assert (rendered.headers["content-type"], rendered.body) == ("text/plain", b"# Hi")
    form = email.message_from_bytes(f"content-type: {stored.headers['content-type']}\r\n\r\n".encode() + stored.body)
    assert [(each.get_filename(), each.get_payload()) for each in form.get_payload()] == [
        ("file", "a,b"),
        (None, "batch"),
    ]
