// The official SDK behind a small HTTP server, which speaks enough of subgate's wire for the benchmark.
//
// With spares, it is the SDK at its best: prewarm() for a new conversation, a live engine for a
// follow-up, and resume after a restart. With none, it is a cold query() for each request.

import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { PassThrough } from 'node:stream'
import { json } from 'node:stream/consumers'
import { prewarm, query } from '@anthropic-ai/claude-agent-sdk'
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js'
import { CallToolRequestSchema, ListToolsRequestSchema } from '@modelcontextprotocol/sdk/types.js'

/** @import { AddressInfo } from 'node:net' */
/** @import { Options, Query, SDKUserMessage, SpareProcess } from '@anthropic-ai/claude-agent-sdk' */
/** @import { Tool } from '@modelcontextprotocol/sdk/types.js' */

/**
 * @typedef {{ url: string, ticket: string, tools: Tool[] }} Bridge
 * @typedef {{ type: 'text', text: string }} Text
 * @typedef {{ role: string, content: Text[] }} Message
 * @typedef {{ conversationId: string, messages: Message[], system?: string, builtinTools?: boolean, bridge?: Bridge }} Request
 * @typedef {{ input: PassThrough, output: Query }} Engine
 */

/** As many as subgate keeps by default. */
const MAX_LIVE = 8

const [engine, user, spareCount] = process.argv.slice(2)
const isWarm = Number(spareCount) > 0
const home = process.cwd()
if (process.getuid?.() === 0) {
  process.setgid?.(Number(user))
  process.setuid?.(Number(user))
}

/**
 * The SDK takes no history, so one that it hasn't seen is flattened into the prompt.
 * @param {Message[]} messages
 * @returns {SDKUserMessage}
 */
function prompt(messages) {
  const past = messages.slice(0, -1).map(({ role, content }) => `${role}: ${content[0].text}`)
  /** @type {Text[]} */
  const history = past.length > 0 ? [{ type: 'text', text: past.join('\n\n') }] : []
  const content = [...history, ...messages[messages.length - 1].content]
  return { type: 'user', message: { role: 'user', content }, parent_tool_use_id: null }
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
 * @param {Partial<Request>} request
 * @returns {Options}
 */
function options({ system, builtinTools = true, bridge }) {
  return {
    pathToClaudeCodeExecutable: engine,
    model: 'claude-opus-5',
    cwd: home,
    includePartialMessages: true,
    persistSession: isWarm,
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

/**
 * The spares are made for the last request's tools, which is the best that a caller can guess.
 * @type {{ kind: string, spare: Promise<SpareProcess> }[]}
 */
let spares = []

/** @param {Partial<Request>} request */
const kindOf = ({ builtinTools = true, system, bridge }) => JSON.stringify([builtinTools, builtinTools || system, bridge?.tools])

/** @param {Partial<Request>} request */
function refill(request) {
  const kind = kindOf(request)
  for (const { spare } of spares.filter((spare) => spare.kind !== kind)) spare.then((spare) => spare.close())
  spares = spares.filter((spare) => spare.kind === kind)
  // With built-in tools, the system prompt comes with the claim.
  const system = request.builtinTools === false ? request.system : undefined
  while (spares.length < Number(spareCount)) spares.push({ kind, spare: prewarm({ options: options({ ...request, system }) }) })
}

/**
 * By conversation, the one that was used longest ago first.
 * @type {Map<string, Engine>}
 */
const live = new Map()

/** @param {Request} request */
const sessionFile = ({ conversationId }) => `${process.env.TMPDIR}/${conversationId}.session`

/**
 * Puts the request to the warmest engine that can take it.
 * @param {Request} request
 * @returns {Promise<Engine>}
 */
async function begin(request) {
  const kept = live.get(request.conversationId)
  const resume = !kept && isWarm && existsSync(sessionFile(request)) ? readFileSync(sessionFile(request), 'utf8') : undefined
  const input = kept?.input ?? new PassThrough({ objectMode: true })
  input.write(prompt(kept || resume ? request.messages.slice(-1) : request.messages))
  if (kept) return kept
  const spare = !resume && spares[0]?.kind === kindOf(request) && (await spares.shift()?.spare)
  const appendSystemPrompt = request.builtinTools === false ? undefined : request.system
  const output = spare
    ? spare.claim({ prompt: input, options: { cwd: home, appendSystemPrompt, title: 'Benchmark' } })
    : query({ prompt: input, options: { ...options(request), resume } })
  return { input, output }
}

/**
 * @param {Request} request
 * @param {Engine} used
 * @param {string} session
 */
function end(request, used, session) {
  if (!isWarm) return void used.input.end()
  if (!live.delete(request.conversationId)) writeFileSync(sessionFile(request), session)
  live.set(request.conversationId, used)
  for (const [id, { output }] of [...live].slice(0, -MAX_LIVE)) {
    live.delete(id)
    output.close()
  }
  // Only now, so that the new spare's start doesn't slow the answer.
  refill(request)
}

const server = createServer(async (incoming, response) => {
  const request = /** @type {Request} */ (await json(incoming))
  const send = (/** @type {object} */ event) => response.write(JSON.stringify(event) + '\n')
  const used = await begin(request)
  // Leaving a for-await loop would end the engine.
  for (let next = await used.output.next(); !next.done; next = await used.output.next()) {
    const message = next.value
    if (message.type === 'stream_event' && message.event.type === 'content_block_delta' && message.event.delta.type === 'text_delta') {
      send({ type: 'text', text: message.event.delta.text })
    } else if (message.type === 'result') {
      send(message.is_error ? { type: 'error', code: 'upstream', message: JSON.stringify(message) } : { type: 'done' })
      end(request, used, message.session_id)
      break
    }
  }
  response.end()
})

refill({})
await Promise.all(spares.map(({ spare }) => spare))
server.listen(0, '127.0.0.1', () => console.log(`http://127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`))

// Node exits once its engines have saved their sessions and ended.
process.once('SIGTERM', () => {
  server.close()
  for (const { spare } of spares) spare.then((spare) => spare.close())
  for (const { input } of live.values()) input.end()
})
