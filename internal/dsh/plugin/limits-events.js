// Condenses DSH's events to what package mirror reads. Any plugin may write to a log, so every field is given the type that Go expects.

import { hash } from 'node:crypto'
import { callIdOf, inputIn, modelCallIn, reminderOf, senderName, sourceOf, subjectOf } from './compat/work.js'

/** @import { LlmFailure, UserMessage } from '@deepseek-ai/dsh-llm' */
/** @import {} from '@deepseek-ai/dsh-goal' */
/** @import { SessionEvent } from '@deepseek-ai/dsh-session' */
/** @import { Event, Failure, Message, Sender } from './contract/limits.js' */

/** The reason with which subgate ends a held turn. */
export const YIELD_REASON = 'subgate: held'
/** The tools whose calls wait for a person's answer. */
const ASKING_TOOLS = ['ask_user_question', 'exit_plan_mode']
/** The result of a question whose time has run out, in the versions that have such questions. */
const UNANSWERED = /^\{\s*"pending":\s*true/
/** A reply that comes sooner than this is from a plugin, and doesn't show that a person is present. */
const REACTION_MS = 100
/** How often a model that keeps answering is reported as making progress. */
const PROGRESS_MS = 30_000
const MAX_TEXT_LENGTH = 2_000

/**
 * What a condenser remembers from a session's earlier events.
 * @typedef {object} Memory
 * @property {(id: string) => boolean} hasReceipt
 * @property {Map<string, number>} questions the time of each question that has had no reply
 * @property {boolean} isRound whether the turn is a goal's round
 * @property {number} outputAt when output was last reported in this model call
 */

/**
 * Returns a function that condenses one session's events, given in order. It gives nothing for most.
 * @param {Memory['hasReceipt']} [hasReceipt]
 * @returns {(event: SessionEvent) => Event[]}
 */
export function condenser(hasReceipt = () => false) {
  /** @type {Memory} */
  const memory = { hasReceipt, questions: new Map(), isRound: false, outputAt: 0 }
  return (event) => {
    try {
      return [...fieldsOf(event, memory), ...modelCallFields(event, memory)].map((fields) => ({ type: event.type, time: event.time, ...fields }))
    } catch {
      return [] // An event in an unknown shape is skipped. Each step is checked against DSH's own state.
    }
  }
}

/**
 * @param {{ type: string, time: number, data: any }} event
 * @param {Memory} memory
 * @returns {Partial<Event>[]}
 */
function fieldsOf({ type, time, data }, memory) {
  const input = inputIn({ type, data })
  if (input) {
    memory.isRound ||= senderOf(input).kind === 'goal'
    const entered = { type: 'user/message', id: String(input.id), source: senderOf(input) }
    return subjectOf(entered.id).isAboutHold ? [entered, { type: 'hold-noted' }] : [entered]
  }
  /** @type {(id: string, text: string) => Partial<Event>} */
  const asked = (id, text) => (memory.questions.set(id, time), { type: 'asked', id, text })
  /** @type {(id: string, isReply: boolean) => Partial<Event>[]} */
  const settled = (id, isReply) => {
    const askedAt = memory.questions.get(id) ?? time
    return memory.questions.delete(id) ? [{ type: isReply && time - askedAt >= REACTION_MS ? 'replied' : 'withdrawn', id }] : []
  }
  /** @type {(value: unknown) => string | undefined} */
  const fingerprintOf = (value) => (memory.isRound ? hash('sha1', JSON.stringify(value), 'base64') : undefined)

  switch (type) {
    case 'turn/start':
      memory.isRound = false
      return [{}]
    case 'session/end-seed':
      return [{}]
    case 'turn/end':
      return [{ ending: endingOf(data.reason), failure: data.reason.error && failureOf(data.reason.error) }]
    case 'agent/inbox/spliced': {
      const inserted = data.inserted.map((/** @type {UserMessage} */ m) => ({ ...condenseMessage(m), receipt: memory.hasReceipt(m.id) }))
      return [{ splice: { queue: data.target, start: data.start, removed: data.removedCount, discarded: data.outcome === 'canceled', inserted } }]
    }
    case 'assistant/message': {
      const { inputTokens = 0, cacheReadTokens = 0, cacheWriteTokens = 0 } = data.usage ?? {}
      const fingerprint = data.message.source?.replayState?.response?.engineCalls
      return [data.interrupted ? { type: 'output' } : { type: 'answer', tokens: Math.round(inputTokens + cacheReadTokens + cacheWriteTokens), fingerprint }]
    }
    case 'goal/change': {
      const { objective, phase, maxGoalRounds: maxRounds, blockedReason } = data.goal ?? {}
      return [{ operation: data.operation, goal: data.goal && { objective, phase, maxRounds, rounds: data.roundsStarted, blocked: blockedReason?.code } }]
    }
    case 'schedule/change':
      return [{ operation: data.operation, id: data.id, reminder: data.schedule && reminderOf(data.schedule) }]
    case 'session/title':
      return [{ text: data.title }]
    case 'subagent/descriptor':
      return data.mode === 'continuable' ? [{ type: 'delegated' }] : []
    case 'compaction/summary':
      return [{ type: 'compacted' }]
    case 'approval/asked':
      return [asked(data.id, `approval of ${data.toolName}`)]
    case 'approval/decided':
      return settled(data.id, !['cancelled', 'unavailable'].includes(data.outcome))
    case 'tool/call': {
      const call = { id: data.callId, text: data.name, fingerprint: fingerprintOf(data.arguments) }
      if (data.name === 'schedule_delete') return [call, { type: 'schedule/change', operation: 'retract', id: /"id"\s*:\s*"([^"]*)"/.exec(data.arguments)?.[1] }]
      return ASKING_TOOLS.includes(data.name) ? [call, asked(data.callId, `an answer to ${data.name}`)] : [call]
    }
    case 'tool/result': {
      const id = callIdOf(data.message)
      const { isError, content } = data.message.toolCallId ? data.message : data.message.content[0]
      return [{ id, fingerprint: fingerprintOf(content) }, ...settled(id, !isError && !UNANSWERED.test(textOf({ content })))]
    }
    default:
      return []
  }
}

/**
 * @param {SessionEvent} event
 * @param {Memory} memory
 * @returns {Partial<Event>[]}
 */
function modelCallFields(event, memory) {
  const { hasOutput, failure } = modelCallIn(event)
  const fields = []
  if (hasOutput && Math.abs(event.time - memory.outputAt) >= PROGRESS_MS) {
    memory.outputAt = event.time
    fields.push({ type: 'output' })
  }
  if (failure) fields.push({ type: 'failed', failure: failureOf(failure) })
  if (failure || event.type === 'assistant/message' || event.type === 'turn/start') memory.outputAt = 0
  return fields
}

/**
 * @param {any} reason that of a turn/end event
 * @returns {string} a mirror.Ending
 */
export function endingOf({ kind, reason: cause }) {
  if (kind !== 'aborted') return kind
  if (cause?.reason === YIELD_REASON) return 'yielded'
  return ['disposed', 'parent'].includes(cause?.kind) ? 'shut-down' : 'stopped'
}

/**
 * @param {LlmFailure} failure
 * @returns {Failure}
 */
export function failureOf({ code, message, providerRetryAfterMs }) {
  return { code: String(code), message: String(message), retryAfterMs: Math.ceil(Number(providerRetryAfterMs)) || undefined }
}

/**
 * @param {UserMessage} message
 * @returns {Message}
 */
export function condenseMessage(message) {
  const [id, source, { summary }] = [String(message.id), senderOf(message), sourceOf(message) ?? {}]
  // What a person writes is not copied to the agenda or to alerts.
  if (source.kind === 'user' || source.kind === 'goal') return { id, source }
  const body = textOf(message)
  const condensed = { id, source, text: (typeof summary === 'string' ? summary : body).slice(0, MAX_TEXT_LENGTH).toWellFormed() }
  switch (senderName(message)) {
    case 'schedule':
      return { ...condensed, ...remindersIn(body) }
    case 'subgate':
      return { ...condensed, ...subjectOf(id) }
    case 'tool-jobs':
      return { ...condensed, sources: /^background job (\S+)/.exec(body)?.slice(1) }
    default:
      return { ...condensed, sources: source.agent ? [source.agent] : undefined }
  }
}

/** @param {{ content?: any }} message */
export function textOf({ content }) {
  return Array.isArray(content) ? content.flatMap((block) => (block?.type === 'text' ? block.text : [])).join('\n') : ''
}

/**
 * Finds the reminders in the text that DSH's scheduler writes: one line for each field of a one-shot, or one line with a list of repeating ones.
 * @param {string} text
 * @returns {Partial<Message>}
 */
function remindersIn(text) {
  const line = (/** @type {string} */ name) => new RegExp(`(?:^|\\n)${name}: ([^\\n]*)`).exec(text)?.[1]
  const json = (/** @type {string} */ name) => JSON.parse(line(name) ?? 'null')
  try {
    /** @type {{ schedule_id: string, reminder_prompt: string, occurrence_at?: string }[]} */
    const all = json('reminders_json') ?? [{ schedule_id: json('schedule_id_json'), reminder_prompt: json('reminder_prompt_json'), occurrence_at: line('occurrence_at') }]
    const due = new Date(Math.min(...all.map((reminder) => Date.parse(reminder.occurrence_at ?? '')))).toJSON() ?? undefined
    return all[0].schedule_id ? { due, sources: all.map((r) => String(r.schedule_id)), text: all.map((r) => r.reminder_prompt).join('\n') } : {}
  } catch {
    return {}
  }
}

/**
 * Passes on only what DSH itself defines, since another plugin's source may use these names for anything.
 * @param {{ source?: any }} message
 * @returns {Sender}
 */
function senderOf(message) {
  const source = sourceOf(message)
  const kind = String(source?.kind ?? '')
  if (kind === 'plugin') return { kind, plugin: String(source.plugin) }
  if (kind === 'goal') return { kind, round: Math.trunc(source.round) || 0 }
  if (kind === 'subagent-settled') return { kind, agent: String(source.senderSessionId) }
  // Mail names its sender by a route, as in "a2a:NAME". A sub-agent and its parent name each other by their sessions.
  if (kind === 'agent-message') return { kind, family: /^[^:]+$/.test(source.senderSessionId ?? '') }
  return kind === 'user' ? { kind, typed: Boolean(source.rpcId) } : { kind }
}
