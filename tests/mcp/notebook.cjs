// A server on the makers' SDK that keeps notes in memory, and whose calls a test can hold up.
// It listens on the socket that is its standard input if its argument is `http`.
const { appendFileSync, existsSync } = require('node:fs');
const { createServer } = require('node:http');
const { setTimeout: pause } = require('node:timers/promises');
const { McpServer } = require('@modelcontextprotocol/sdk/server/mcp.js');
const { StdioServerTransport } = require('@modelcontextprotocol/sdk/server/stdio.js');
const { StreamableHTTPServerTransport } = require('@modelcontextprotocol/sdk/server/streamableHttp.js');
const { z } = require('zod');

const notes = [];
const log = (line) => appendFileSync('log', `${line}\n`);

// `until` names a file to wait for. With `blocks`, nothing else is served meanwhile.
async function work({ name, until, blocks }) {
  log(`begin ${name}`);
  while (until && !existsSync(until)) {
    if (blocks) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10);
    else await pause(10);
  }
  log(`end ${name}`);
}

const inputSchema = {
  name: z.string(),
  until: z.string().optional(),
  blocks: z.boolean().optional(),
  padding: z.number().optional(),
};
const say = (text) => ({ content: [{ type: 'text', text }] });
const server = new McpServer({ name: 'notebook', version: '1' });
for (const tool of ['write', 'brief_write']) {
  server.registerTool(tool, { inputSchema }, async (call) => {
    await work(call);
    notes.push(call.name);
    return say('Noted.');
  });
}
for (const tool of ['read', 'brief_read']) {
  server.registerTool(tool, { inputSchema, annotations: { readOnlyHint: true } }, async (call) => {
    await work(call);
    return say(`Notes: ${notes.join(' ')}${' '.repeat(call.padding ?? 0)}`);
  });
}

appendFileSync('pids', `${process.pid}\n`);
if (process.argv[2] === 'http') {
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: () => 'only' });
  server.connect(transport);
  createServer((request, response) => transport.handleRequest(request, response)).listen({ fd: 0 });
} else {
  server.connect(new StdioServerTransport());
}
