// A Restate service, in which each model call and tool call is a journaled ctx.run.
import { readFileSync } from 'node:fs';
import http from 'node:http';
import http2 from 'node:http2';
import * as restate from '@restatedev/restate-sdk';

const { system, tools } = JSON.parse(readFileSync(process.env.AGENT_FILE));
const { hostname, port } = new URL(process.env.MOCK_URL);
const agent = new http.Agent({ keepAlive: true, maxFreeSockets: 2048 });

const post = (path, body) => new Promise((resolve, reject) => {
  const headers = { 'content-type': 'application/json', 'content-length': Buffer.byteLength(body) };
  http.request({ hostname, port, path, method: 'POST', agent, headers }, (response) => {
    let text = '';
    response.setEncoding('utf8').on('data', (chunk) => { text += chunk; }).on('error', reject)
      .on('end', () => (response.statusCode === 200 ? resolve(text) : reject(new Error(text))));
  }).on('error', reject).end(body);
});

async function callModel(messages) {
  const body = JSON.stringify({ model: 'mock', messages, tools });
  return JSON.parse(await post('/v1/chat/completions', body)).choices[0].message;
}

async function run(ctx, text) {
  const messages = [{ role: 'system', content: system }, { role: 'user', content: text }];
  for (;;) {
    const reply = await ctx.run('model', () => callModel(messages));
    if (!reply.tool_calls) return reply.content;
    messages.push(reply);
    for (const call of reply.tool_calls) {
      const content = await ctx.run('tool', () => post('/tool', call.function.arguments));
      messages.push({ role: 'tool', tool_call_id: call.id, content });
    }
  }
}

const services = [restate.service({ name: 'agent', handlers: { run } })];
http2.createServer({ maxSessionMemory: 256 }, restate.createEndpointHandler({ services }))
  .listen(+process.env.WORKER_PORT, '127.0.0.1');
