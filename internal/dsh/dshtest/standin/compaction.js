// Compaction: a summary replaces the start of the history, but never the system prompt. It happens before a step
// whose context is nearly full, after a request that was too long, and on demand. Tokens are estimated from bytes.

import { randomUUID } from 'node:crypto'
import { BlockAssembler, CONTEXT_WINDOW_EXCEEDED_CODE, LlmError } from '@deepseek-ai/dsh-llm'
import { textMessage, textOf } from './common.js'

export const inject = ['commands', 'llm', 'sessions']

/** The share of the context window at which a history is compacted, and the share of it that is then kept as it is. */
const [FULL_SHARE, KEPT_SHARE] = [0.8, 0.16]
const BYTES_PER_TOKEN = 4

/**
 * @param {any} ctx
 * @param {{ auto?: boolean }} config
 */
export function apply(ctx, { auto = true } = {}) {
  /** @type {(agent: any, signal: AbortSignal) => Promise<unknown>} */
  const compactNow = async (agent, signal) =>
    agent.runMaintenance((/** @type {AbortSignal} */ stopped) => compact(ctx, agent.session, 0, AbortSignal.any([signal, stopped])))
  ctx.provide('compaction', { compactNow })
  ctx.commands.register({
    name: 'compact',
    description: 'summarise the history',
    handler: (/** @type {any} */ { agent, signal }) => compactNow(agent, signal).then(() => ({ kind: 'success' })),
  })
  if (!auto) return

  ctx.on('agent/pre-step', async (/** @type {any} */ { agent: { session }, signal }, /** @type {any} */ next) => {
    const window = session.requestContext()?.contextWindow
    if (window && contextTokens(ctx, session) >= window * FULL_SHARE) await compact(ctx, session, window * KEPT_SHARE, signal).catch(() => {})
    return next()
  })
  ctx.on('agent/request-error', async (/** @type {any} */ { agent, failure, signal }, /** @type {any} */ next) => {
    const isShorter = failure.code === CONTEXT_WINDOW_EXCEEDED_CODE && (await compact(ctx, agent.session, 0, signal).catch(() => null))
    return isShorter ? { kind: 'retry' } : next()
  })
}

/**
 * Returns the size of the last call, as its provider reported it, unless the history has been compacted since or looks larger.
 * @param {any} ctx
 * @param {any} session
 */
function contextTokens(ctx, session) {
  // DSH asks every provider about images when it measures, and never compacts a session whose provider can't answer.
  const { provider, model } = session.requestHeader().config
  ctx.llm.imageRequestPricing(provider, model)?.priceImages([])

  const last = session.snapshotEvents().findLast((/** @type {any} */ { type }) => type === 'assistant/message' || type === 'compaction/summary')
  const { inputTokens = 0, outputTokens = 0, cacheReadTokens = 0, cacheWriteTokens = 0 } = last?.data.usage ?? {}
  return Math.max(inputTokens + outputTokens + cacheReadTokens + cacheWriteTokens, tokensOf(session.deriveMessages()))
}

/** @param {any[]} messages */
function tokensOf(messages) {
  return Math.ceil(JSON.stringify(messages.map((message) => message?.content)).length / BYTES_PER_TOKEN)
}

/**
 * Summarises all but the newest messages, and returns null if there are no others.
 * @param {any} ctx
 * @param {any} session
 * @param {number} keptTokens
 * @param {AbortSignal} signal
 */
async function compact(ctx, session, keptTokens, signal) {
  /** @type {number[]} */
  const nodes = [...session.surface.nodes]
  const messages = nodes.map((seq) => session.deriveEventMessage(session.eventAt(seq)))
  // A tool's result stays with its call.
  const end = messages.findLastIndex((message, index) => message?.role !== 'tool' && tokensOf(messages.slice(index)) >= keptTokens)
  if (end <= 1) return null

  const boundary = session.snapshotEvents().findLast((/** @type {any} */ { type }) => type === 'turn/start' || type === 'turn/end')
  const run = { compactionId: randomUUID(), turn: boundary.type === 'turn/start' ? boundary.data.turn : null }
  session.append('compaction/start', run)
  try {
    const summary = await summarise(ctx, session, messages.slice(0, end).filter(Boolean), signal)
    const checkpoint = textMessage(textOf(summary), { kind: 'compact-checkpoint', compactionId: run.compactionId })
    const shadowedSeqs = nodes.slice(1, end)
    const result = { compactionId: run.compactionId, summary, shadowedSeqs, shadowedTokenCount: tokensOf(messages.slice(1, end)) }
    if (tokensOf([checkpoint]) >= result.shadowedTokenCount) throw new Error('the summary is no shorter than what it would replace')
    session.append('compaction/summary', result)
    session.append('user/message', checkpoint, { surfaceOp: { op: 'replace', startSeq: nodes[1], endSeq: nodes[end - 1] }, sourceEventSeqs: shadowedSeqs })
    return result
  } finally {
    session.append('compaction/end', run)
  }
}

/** @type {(ctx: any, session: any, messages: any[], signal: AbortSignal) => Promise<any[]>} */
async function summarise(ctx, session, messages, signal) {
  const { config: { provider, model }, tools } = session.requestHeader()
  // A message that is only part of one request has no ID and no source.
  const instruction = { role: 'user', content: [{ type: 'text', text: 'As the compaction engine, summarise the conversation so far.' }] }
  const answer = new BlockAssembler()
  const request = { provider, model, tools, messages: [...messages, instruction], purpose: 'compaction', sessionId: session.id, signal }
  for await (const chunk of ctx.llm.stream(request)) answer.push(chunk)
  const { failure } = /** @type {any} */ (answer.finish)
  if (failure) throw new LlmError(failure.message, failure.code)
  return answer.blocks().filter(({ type }) => type === 'text')
}
