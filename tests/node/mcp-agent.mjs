// The official TypeScript client, behind HTTP_PROXY. Prints what it saw as JSON.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { EnvHttpProxyAgent, setGlobalDispatcher } from "undici";

setGlobalDispatcher(new EnvHttpProxyAgent());
const url = new URL(process.argv[2]);
const client = new Client({ name: "agent", version: "1" });
await client.connect(url.pathname.endsWith("/sse") ? new SSEClientTransport(url) : new StreamableHTTPClientTransport(url));

const text = async (name, args) => (await client.callTool({ name, arguments: args })).content[0].text;
const tools = (await client.listTools()).tools.map((tool) => tool.name);
console.log(JSON.stringify({ tools, refused: await text("get-env", {}), echoed: await text("echo", { message: "call 13800138000" }) }));
await client.close();
