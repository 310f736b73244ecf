// The official SDK behind a small HTTP server, which speaks enough of subgate's wire for the benchmark.
//
// With spares, it is the SDK at its best: prewarm() for a new conversation, a live engine for a
// follow-up, and resume after a restart, an edit or a fork. With none, it is a cold query() for each request.

import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { PassThrough } from 'node:stream'
import { json } from 'node:stream/consumers'
import { prewarm, query } from '@anthropic-ai/claude-agent-sdk'
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js'
import { CallToolRequestSchema, ListToolsRequestSchema } from '@modelcontextprotocol/sdk/types.js'

/** @import { ServerResponse } from 'node:http' */
/** @import { AddressInfo } from 'node:net' */
/** @import { Options, Query, SDKUserMessage, SpareProcess } from '@anthropic-ai/claude-agent-sdk' */
/** @import { Tool } from '@modelcontextprotocol/sdk/types.js' */

/**
 * @typedef {{ url: string, ticket: string, tools: Tool[] }} Bridge
 * @typedef {{ type: 'text', text: string }} Text
 * @typedef {{ role: string, content: (Text & { name?: string, content?: Text[] })[] }} Message
 * @typedef {{ system?: string, builtinTools?: boolean, bridge?: Bridge, model?: string }} Setup
 * @typedef {Setup & { conversationId: string, forkOf?: string, messages: Message[] }} Request
 * @typedef {{ input: PassThrough, output: Query }} Engine
 * @typedef {{ session: string, ends: string[] }} Saved the SDK's session, and the id of each turn's last message
 */

const [engine, user, spareCount, maxLive, defaultModel] = process.argv.slice(2)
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
  const spell = (/** @type {Message['content'][number]} */ block) => block.text ?? block.name ?? block.content?.[0].text
  const past = messages.slice(0, -1).map(({ role, content }) => `${role}: ${content.map(spell).join('\n')}`)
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
 * @param {Setup} request
 * @returns {Options}
 */
function options({ system, builtinTools = true, bridge, model = defaultModel }) {
  return {
    pathToClaudeCodeExecutable: engine,
    model,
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

/** @param {Setup} request */
const kindOf = ({ builtinTools = true, system, bridge, model = defaultModel }) => JSON.stringify([model, builtinTools, builtinTools || system, bridge?.tools])

/** @param {Setup} request */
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

/** @param {string} id a conversation's */
const savedFile = (id) => `${process.env.TMPDIR}/${id}.json`

/**
 * @param {string | undefined} id
 * @returns {Saved | undefined}
 */
const load = (id) => (isWarm && id && existsSync(savedFile(id)) ? JSON.parse(readFileSync(savedFile(id), 'utf8')) : undefined)

/** @param {Request} request */
const turnsBefore = ({ messages }) => messages.filter(({ role, content }) => role === 'user' && content.at(-1)?.type === 'text').length - 1

/**
 * Puts the request to the warmest engine that can take it.
 * @param {Request} request
 * @param {Saved | undefined} saved
 * @returns {Promise<Engine>}
 */
async function begin(request, saved) {
  const turns = turnsBefore(request)
  const goesBack = saved !== undefined && turns < saved.ends.length
  const kept = live.get(request.conversationId)
  if (goesBack) kept?.output.close()
  const input = (!goesBack && kept?.input) || new PassThrough({ objectMode: true })
  input.write(prompt(saved ? request.messages.slice(-1) : request.messages))
  if (input === kept?.input) return kept
  const spare = !saved && spares[0]?.kind === kindOf(request) && (await spares.shift()?.spare)
  if (spare) {
    const appendSystemPrompt = request.builtinTools === false ? undefined : request.system
    return { input, output: spare.claim({ prompt: input, options: { cwd: home, appendSystemPrompt, title: 'Benchmark' } }) }
  }
  const resumeSessionAt = goesBack ? saved.ends[turns - 1] : undefined
  const forkSession = goesBack || (saved && !existsSync(savedFile(request.conversationId)))
  return { input, output: query({ prompt: input, options: { ...options(request), resume: saved?.session, resumeSessionAt, forkSession } }) }
}

/**
 * @param {Request} request
 * @param {Engine} used
 * @param {Saved} saved
 */
function end(request, used, saved) {
  if (!isWarm) return void used.input.end()
  writeFileSync(savedFile(request.conversationId), JSON.stringify(saved))
  live.delete(request.conversationId)
  live.set(request.conversationId, used)
  for (const [id, { output }] of [...live].slice(0, -Number(maxLive))) {
    live.delete(id)
    output.close()
  }
  // Only after the answer, which a new spare's start would slow.
  setImmediate(refill, request)
}

/**
 * @param {Request} request
 * @param {ServerResponse} response
 */
async function answer(request, response) {
  const send = (/** @type {object} */ event) => response.write(JSON.stringify(event) + '\n')
  const saved = load(request.conversationId) ?? load(request.forkOf)
  const used = await begin(request, saved)
  response.once('close', () => response.writableEnded || used.output.interrupt())
  const ends = saved?.ends.slice(0, turnsBefore(request)) ?? []
  let last = ''
  // Leaving a for-await loop would end the engine.
  for (let next = await used.output.next(); !next.done; next = await used.output.next()) {
    const message = next.value
    if (message.type === 'stream_event' && message.event.type === 'content_block_delta' && message.event.delta.type === 'text_delta') {
      // The scripted model, like the real one, may open with a blank text block, which is not yet the answer.
      if (message.event.index > 0 || message.event.delta.text !== '\n\n') send({ type: 'text', text: message.event.delta.text })
    } else if (message.type === 'assistant') {
      last = message.uuid
    } else if (message.type === 'result') {
      // A turn that failed has no end, so the same messages go on from where it was.
      if (!message.is_error) ends[turnsBefore(request)] = last
      end(request, used, { session: message.session_id, ends })
      send(message.is_error ? { type: 'error', code: 'upstream', passing: true, message: JSON.stringify(message) } : { type: 'done' })
      break
    }
  }
  response.end()
}

/**
 * The newest answer of each conversation. One that was stopped may still be ending when the next request comes.
 * @type {Map<string, Promise<void>>}
 */
const answers = new Map()

const server = createServer(async (incoming, response) => {
  const request = /** @type {Request} */ (await json(incoming))
  await answers.get(request.conversationId)
  answers.set(request.conversationId, answer(request, response))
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
