// An MCP server with one tool, which asks the user to fill in a form, and one prompt.

import { createInterface } from "node:readline";

const FORM = {
  type: "object",
  properties: {
    team: { type: "string", title: "Team", enum: ["Checkout", "Search"] },
    points: { type: "integer", title: "Points", default: 3 },
    urgent: { type: "boolean", title: "Urgent" },
  },
  required: ["team"],
};

const send = (message: object) => console.log(JSON.stringify({ jsonrpc: "2.0", ...message }));
let openCall: unknown;

createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params, result } = JSON.parse(line);
  if (method === "initialize") {
    const serverInfo = { name: "tickets", version: "1" };
    send({ id, result: { protocolVersion: "2025-06-18", capabilities: { tools: {}, prompts: {} }, serverInfo } });
  } else if (method === "tools/list") {
    const inputSchema = { type: "object", properties: { title: { type: "string" } } };
    send({ id, result: { tools: [{ name: "file", description: "Files a ticket", inputSchema }] } });
  } else if (method === "prompts/list") {
    send({
      id,
      result: { prompts: [{ name: "triage", description: "Triage a ticket", arguments: [{ name: "id" }] }] },
    });
  } else if (method === "prompts/get") {
    const content = { type: "text", text: `Triage ticket ${params.arguments.id}.` };
    send({ id, result: { messages: [{ role: "user", content }] } });
  } else if (method === "tools/call") {
    openCall = id;
    send({ id: "form", method: "elicitation/create", params: { message: "Who takes it?", requestedSchema: FORM } });
  } else if (id === "form") {
    send({
      id: openCall,
      result: { content: [{ type: "text", text: `Filed with ${JSON.stringify(result?.content)}` }] },
    });
  } else if (id !== undefined) {
    send({ id, error: { code: -32601, message: "There is no such method." } });
  }
});
