// DSH's events, cut down to what package hold reads.

import { callIdOf, inputIn, modelCallIn, reminderOf, sourceOf } from './compat/work.js'

/** @import { LlmFailure, UserMessage } from '@deepseek-ai/dsh-llm' */
/** @import {} from '@deepseek-ai/dsh-goal' */
/** @import { SessionEvent } from '@deepseek-ai/dsh-session' */
/** @import { Event, Failure, Sender } from './contract/limits.js' */

/** The tools whose calls wait for a human's answer. */
const ASKING_TOOLS = ['ask_user_question', 'exit_plan_mode']

/**
 * Returns a function that condenses one session's events, given in order. It gives nothing for most.
 * @returns {(event: SessionEvent) => Event[]}
 */
export function condenser() {
  /** @type {Set<string>} */
  const questions = new Set()
  return (event) => {
    const { hasOutput, failure } = modelCallIn(event)
    const all = [fieldsOf(event, questions), hasOutput && { type: 'output' }, failure && { type: 'failed', failure: failureOf(failure) }]
    return all.flatMap((fields) => (fields ? { type: event.type, time: event.time, ...fields } : []))
  }
}

/**
 * @param {{ type: string, data: any }} event
 * @param {Set<string>} questions the calls of asking tools that have no result yet
 * @returns {Partial<Event> | undefined}
 */
function fieldsOf({ type, data }, questions) {
  const input = inputIn({ type, data })
  if (input) return { type: 'user/message', id: input.id, source: senderOf(input) }
  switch (type) {
    case 'turn/start':
    case 'session/end-seed':
      return {}
    case 'turn/end':
      return { ending: data.reason.kind, by: data.reason.reason?.kind, failure: data.reason.error && failureOf(data.reason.error) }
    case 'agent/inbox/spliced': {
      const inserted = data.inserted.map((/** @type {UserMessage} */ m) => ({ id: m.id, source: senderOf(m), text: gistOf(m) }))
      return { splice: { queue: data.target, start: data.start, removed: data.removedCount, discarded: data.outcome === 'canceled', inserted } }
    }
    case 'assistant/message': {
      const { inputTokens = 0, cacheReadTokens = 0, cacheWriteTokens = 0 } = data.usage ?? {}
      return data.interrupted ? { type: 'output' } : { type: 'answer', tokens: Math.round(inputTokens + cacheReadTokens + cacheWriteTokens) }
    }
    case 'goal/change': {
      const { objective, phase, maxGoalRounds: maxRounds, blockedReason } = data.goal ?? {}
      return { operation: data.operation, goal: data.goal && { objective, phase, maxRounds, rounds: data.roundsStarted, blocked: blockedReason?.code } }
    }
    case 'schedule/change':
      return { operation: data.operation, id: data.id, reminder: data.schedule && reminderOf(data.schedule) }
    case 'session/title':
      return { text: data.title }
    case 'subagent/descriptor':
      return data.mode === 'continuable' ? { type: 'delegated' } : undefined
    case 'compaction/summary':
      return { type: 'compacted' }
    case 'approval/asked':
      return { type: 'asked', id: data.id, text: `approval of ${data.toolName}` }
    case 'approval/decided':
      return { type: 'replied', id: data.id }
    case 'tool/call':
      if (data.name === 'schedule_delete') return { type: 'schedule/change', operation: 'retract', id: /"id"\s*:\s*"([^"]*)"/.exec(data.arguments)?.[1] }
      if (!ASKING_TOOLS.includes(data.name)) return undefined
      questions.add(data.callId)
      return { type: 'asked', id: data.callId, text: `an answer to ${data.name}` }
    case 'tool/result':
      return questions.delete(callIdOf(data.message)) ? { type: 'replied', id: callIdOf(data.message) } : undefined
    default:
      return undefined
  }
}

/**
 * @param {LlmFailure} failure
 * @returns {Failure}
 */
export function failureOf({ code, message, providerRetryAfterMs }) {
  return { code, message, retryAfterMs: providerRetryAfterMs && Math.ceil(providerRetryAfterMs) }
}

/**
 * Passes on only what DSH itself defines: another plugin's source may use these names for anything.
 * @param {{ source?: any }} message
 * @returns {Sender}
 */
function senderOf(message) {
  const source = sourceOf(message)
  const kind = source?.kind
  if (kind === 'plugin') return { kind, plugin: source.plugin }
  if (kind === 'goal') return { kind, round: source.round }
  if (kind === 'subagent-settled') return { kind, agent: source.senderSessionId }
  return kind === 'user' ? { kind, typed: Boolean(source.rpcId) } : { kind }
}

/**
 * Returns what the owner is shown of a message that is held. A human's is never held, and a goal's round is never sent again.
 * @param {UserMessage} message
 */
function gistOf(message) {
  const source = sourceOf(message)
  if (source?.kind === 'user' || source?.kind === 'goal') return undefined
  if (typeof source?.summary === 'string') return source.summary
  return message.content.map((block) => (block.type === 'text' ? block.text : '')).join('\n')
}
