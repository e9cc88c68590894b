// Connects to the stdio server in SERVER. Each line of input is a request, as a JSON array of a method
// and its parameters, and is answered by one line of JSON.
import { createInterface } from "node:readline";
import { Client } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const client = new Client({ name: "remit-test", version: "1" });
await client.connect(new StdioClientTransport(JSON.parse(process.env.SERVER)));
for await (const line of createInterface({ input: process.stdin })) {
  const [method, parameters] = JSON.parse(line);
  const progress = [];
  const onprogress = (notification) => progress.push([notification.progress, notification.total]);
  try {
    console.log(JSON.stringify({ result: await client[method](parameters, { onprogress }), progress }));
  } catch (error) {
    console.log(JSON.stringify({ error: error.message }));
  }
}
await client.close();
