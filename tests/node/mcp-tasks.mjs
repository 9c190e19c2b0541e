// The official TypeScript client runs a tool as an MCP task, behind HTTP_PROXY. Prints each call's last message.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { EnvHttpProxyAgent, setGlobalDispatcher } from "undici";

setGlobalDispatcher(new EnvHttpProxyAgent());
const client = new Client({ name: "agent", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2])));
await client.listTools();

for (const topic of ["held", "call 13800138000"]) {
  let last;
  for await (last of client.experimental.tasks.callToolStream({ name: "simulate-research-query", arguments: { topic } }));
  console.log(last.error ? String(last.error) : JSON.stringify(last.result));
}
await client.close();
