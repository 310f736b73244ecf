// The way subgate's peers work: the official SDK's query() for each request, behind
// a small HTTP server. It speaks enough of subgate's wire for the benchmark.

import { createServer } from 'node:http'
import { json } from 'node:stream/consumers'
import { query } from '@anthropic-ai/claude-agent-sdk'
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js'
import { CallToolRequestSchema, ListToolsRequestSchema } from '@modelcontextprotocol/sdk/types.js'

/** @import { AddressInfo } from 'node:net' */
/** @import { Options, SDKUserMessage } from '@anthropic-ai/claude-agent-sdk' */
/** @import { Tool } from '@modelcontextprotocol/sdk/types.js' */

/**
 * @typedef {{ url: string, ticket: string, tools: Tool[] }} Bridge
 * @typedef {{ type: 'text', text: string }} Text
 * @typedef {{ role: string, content: Text[] }} Message
 * @typedef {{ messages: Message[], system?: string, builtinTools?: boolean, bridge?: Bridge }} Request
 */

const [engine, user] = process.argv.slice(2)
if (process.getuid?.() === 0) {
  process.setgid?.(Number(user))
  process.setuid?.(Number(user))
}

/**
 * query() takes no history, so the peers flatten it into the prompt.
 * @param {Message[]} messages
 * @returns {AsyncGenerator<SDKUserMessage>}
 */
async function* prompt(messages) {
  const past = messages.slice(0, -1).map(({ role, content }) => `${role}: ${content[0].text}`)
  /** @type {Text[]} */
  const history = past.length > 0 ? [{ type: 'text', text: past.join('\n\n') }] : []
  const content = [...history, ...messages[messages.length - 1].content]
  yield { type: 'user', message: { role: 'user', content }, parent_tool_use_id: null }
}

/**
 * @param {Bridge} bridge
 * @returns {Options['mcpServers']}
 */
function toolServers({ url, ticket, tools }) {
  const instance = new McpServer({ name: 'dsh', version: '1' }, { capabilities: { tools: {} } })
  const _meta = { 'anthropic/alwaysLoad': true, 'anthropic/maxResultSizeChars': 500_000 }
  instance.server.setRequestHandler(ListToolsRequestSchema, () => ({ tools: tools.map((tool) => ({ ...tool, _meta })) }))
  instance.server.setRequestHandler(CallToolRequestSchema, async ({ params }) => {
    const body = JSON.stringify({ tool: params.name, args: params.arguments })
    const response = await fetch(url, { method: 'POST', headers: { 'x-bridge-ticket': ticket }, body })
    return { content: /** @type {{ mcpContent: Text[] }} */ (await response.json()).mcpContent }
  })
  return { dsh: { type: 'sdk', name: 'dsh', instance } }
}

/**
 * @param {Request} request
 * @returns {Options}
 */
function options({ system, builtinTools = true, bridge }) {
  return {
    pathToClaudeCodeExecutable: engine,
    model: 'claude-opus-5',
    cwd: process.env.HOME,
    includePartialMessages: true,
    persistSession: false,
    title: 'Benchmark', // This spares it a model call.
    mcpServers: bridge && toolServers(bridge),
    ...(builtinTools
      ? {
          systemPrompt: { type: 'preset', preset: 'claude_code', append: system },
          settingSources: ['user'],
          permissionMode: 'bypassPermissions',
          allowDangerouslySkipPermissions: true,
        }
      : { systemPrompt: system ?? '', settingSources: [], tools: [], allowedTools: ['mcp__dsh'] }),
  }
}

const server = createServer(async (incoming, response) => {
  const request = /** @type {Request} */ (await json(incoming))
  const send = (/** @type {object} */ event) => response.write(JSON.stringify(event) + '\n')
  for await (const message of query({ prompt: prompt(request.messages), options: options(request) })) {
    if (message.type === 'stream_event' && message.event.type === 'content_block_delta' && message.event.delta.type === 'text_delta') {
      send({ type: 'text', text: message.event.delta.text })
    } else if (message.type === 'result') {
      send(message.is_error ? { type: 'error', code: 'upstream', message: JSON.stringify(message) } : { type: 'done' })
      response.end()
    }
  }
})
server.listen(0, '127.0.0.1', () => console.log(`http://127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`))
