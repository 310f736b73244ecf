// Reminders, goals, sub-agents and stored sessions, in the shape of any version of DSH.

import { randomUUID } from 'node:crypto'
import { readStored } from './sessions.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { LlmFailure, UserMessage } from '@deepseek-ai/dsh-llm' */
/** @import { Session, SessionId } from '@deepseek-ai/dsh-session' */
/** @import { Note, Reminder, StoredReminder } from '../contract/limits.js' */

/** From this format on, a log with the source kind "plugin" can't be read back. Before it, one with a kind of our own can't be upgraded. */
const OWN_KINDS_FORMAT = 4
const SUBJECT_MARK = '.about.'
const REMINDERS_PAGE = 500
/** Names the method by which later versions give a sub-agent a message that keeps its own source. */
const DELIVER_PROMPT = Symbol.for('dsh.subagent.deliverPrompt')

/**
 * Makes a message from subgate, which the page shows as one row. Its ID carries the work that it is about,
 * because DSH stores the ID in every version, and would refuse a field of our own.
 * @param {Session} session
 * @param {Note} note
 * @returns {UserMessage}
 */
export function ourMessage(session, { summary, text, ...subject }) {
  const sender = session.header.version >= OWN_KINDS_FORMAT ? { kind: 'plugin:subgate' } : { kind: 'plugin', plugin: 'subgate' }
  const source = { ...sender, form: 'notice', summary }
  const id = randomUUID() + (Object.keys(subject).length > 0 ? SUBJECT_MARK + Buffer.from(JSON.stringify(subject)).toString('base64url') : '')
  return /** @type {any} */ ({ id, role: 'user', source, content: [{ type: 'text', text }] })
}

/**
 * Returns the work that one of our own messages is about.
 * @param {string} id
 * @returns {Omit<Note, 'summary' | 'text'>}
 */
export function subjectOf(id) {
  const [, subject] = id.split(SUBJECT_MARK)
  return subject ? JSON.parse(Buffer.from(subject, 'base64url').toString()) : {}
}

/**
 * Reports whether a session's history may take a message from outside a step. Later versions
 * can neither read nor upgrade a log in which such a message comes before the first step's.
 * @param {Session} session
 */
export function takesNotes(session) {
  return session.surface.nodes.length > 0
}

/**
 * Returns a message's source, with the kind "user" for all that a human does in the page, and "schedule" only for a wake-up.
 * Later versions have other kinds for a late answer to a question, and for the button that continues a failed turn.
 * The newest also tell a session, as the scheduler, that someone has changed one of its reminders.
 * @param {{ source?: any, content?: readonly any[] }} message
 * @returns {any}
 */
export function sourceOf({ source, content }) {
  if (source?.kind === 'schedule' && String(content?.[0]?.text).startsWith('[SCHEDULE CHANGE]')) return { kind: 'schedule-change' }
  const isHumans = source?.kind === 'user-question-reply' || (source?.kind === 'retry' && source.rpcId)
  return isHumans ? { ...source, kind: 'user' } : source
}

/**
 * Returns the message that an event lets into a step, if any. Some versions log the continuing of a turn as an event of its own.
 * @param {{ type: string, data: any }} event
 * @returns {{ id: string, source?: unknown } | undefined}
 */
export function inputIn({ type, data }) {
  if (type === 'agent/retry') return { id: data.inputId, source: data.source }
  return type === 'user/message' ? data : undefined
}

/**
 * @param {UserMessage} message
 * @returns {string} who sent it, as policy.Sender.Name says
 */
export function senderName(message) {
  const source = sourceOf(message)
  return String((source?.kind === 'plugin' ? source.plugin : source?.kind) ?? '').replace(/^plugin:/, '')
}

/**
 * Says what an event shows of a model call: that it began to answer, and how it failed. Later versions log a failed call whole, and no chunks.
 * @param {{ type: string, data: any }} event
 * @returns {{ hasOutput?: boolean, failure?: LlmFailure }}
 */
export function modelCallIn({ type, data }) {
  if (type === 'assistant/chunk') return { hasOutput: isOutput(data.chunk), failure: data.chunk.reason?.failure }
  if (type !== 'assistant/attempt') return {}
  /** @type {any[]} */
  const chunks = data.stream?.map((/** @type {any} */ item) => item.chunk) ?? []
  return { hasOutput: chunks.some(isOutput), failure: chunks.at(-1)?.reason?.failure }
}

/** @param {any} chunk */
function isOutput(chunk) {
  return !['finish', 'usage'].includes(chunk?.type)
}

/**
 * Calls back with each chunk of an answer, in a version that doesn't log chunks, as the event that earlier versions log.
 * @param {Context} ctx
 * @param {(agent: Agent, event: any) => void} streamed
 */
export function watchUnloggedChunks(ctx, streamed) {
  ctx.on(/** @type {any} */ ('agent/assistant-stream'), (/** @type {any} */ { agent, frame: { chunk } }) => {
    if (chunk) streamed(agent, { type: 'assistant/chunk', time: Date.now(), data: { chunk } })
  })
}

/**
 * @param {any} message a tool's result
 * @returns {string} the id of its call
 */
export function callIdOf(message) {
  return message.toolCallId ?? message.content[0]?.toolCallId
}

/**
 * @param {any} record DSH's, of any version
 * @returns {Reminder}
 */
export function reminderOf({ id, prompt, scheduledAt, kind, everySeconds, rrule }) {
  const rule = kind === 'rrule' ? rrule.split('RRULE:').at(-1) : kind
  const repeats = !['after', 'at', 'every'].includes(rule) && !/\bCOUNT=1\b/.test(rule)
  return { id, text: prompt, due: scheduledAt, everySeconds, rule: repeats ? rule : undefined }
}

/**
 * Lists the reminders of a version that keeps them in a store of their own, and not in the sessions' logs.
 * @param {Context} ctx
 * @returns {Promise<StoredReminder[] | undefined>}
 */
export async function storedReminders(ctx) {
  const store = ctx.get('schedule')
  if (!store) return undefined
  const tasks = (await store.catalog?.()) ?? []
  for (let isWhole = Boolean(store.catalog); !isWhole; ) {
    const { items, total } = await store.list({ limit: REMINDERS_PAGE, offset: tasks.length })
    isWhole = items.length === 0 || tasks.push(...items) >= total
  }
  return tasks.map((/** @type {any} */ task) => ({
    ...reminderOf(task),
    session: task.sessionId ?? task.target?.sessionId ?? '',
    status: task.status,
  }))
}

/**
 * Calls back whenever the store of [storedReminders] appears or changes.
 * @param {Context} ctx
 * @param {() => void} changed
 */
export function watchStoredReminders(ctx, changed) {
  ctx.inject(['schedule'], changed)
  ctx.on(/** @type {any} */ ('schedule/changed'), changed)
}

/**
 * Makes the scheduler look at a session's reminders. It stops doing so by itself after a save has failed.
 * @param {Context} ctx
 * @param {Agent} agent
 * @param {AbortSignal} signal
 */
export async function fireReminders(ctx, agent, signal) {
  const store = ctx.get('schedule')
  if (store) store.runtime?.requestDrive()
  else await ctx.tools.get('schedule_list', agent)?.execute({}, /** @type {any} */ ({ agent, signal }))
}

/**
 * Starts a turn for the messages that an idle agent has in its inbox. DSH's only public way to do that is to remove
 * one and send it again, which a channel reports to its sender as a cancellation. The channel's /stop disables this method.
 * @param {any} agent
 */
export function wake(agent) {
  if (agent.status === 'idle' && agent.inbox.nextTurn.length + agent.inbox.nextStep.length > 0) agent.wakeDriver()
}

/**
 * Returns the IDs of a session's messages for which the Telegram channel keeps a receipt.
 * @param {Context} ctx
 * @param {string} sessionId
 * @returns {Set<string>}
 */
export function receiptsOf(ctx, sessionId) {
  return new Set(ctx.get('taskControlCodex')?.ledger?.managed?.(sessionId).map((/** @type {any} */ row) => row.dsh_id))
}

/**
 * @param {Context} ctx
 * @returns {string[]}
 */
export function archivedSessions(ctx) {
  return [...(/** @type {any} */ (ctx.get('workspaceRegistry'))?.archivedSessionIds ?? [])]
}

/**
 * Reports whether this DSH ends as soon as its one task is done.
 * @param {Context} ctx
 */
export function isHeadless(ctx) {
  return Boolean(ctx.get('headlessStartup'))
}

/**
 * Opens a stored root session. An app composes its sessions' tools, so where there is one, it must do that.
 * @param {Context} ctx
 * @param {SessionId} sessionId
 */
export async function reopen(ctx, sessionId) {
  const controller = ctx.get('sessionController')
  /** @type {any} */
  const api = ctx.get('apiProxy')
  if (controller) {
    const { error } = await controller.resolveAgent(sessionId)
    if (error) throw new Error(error.message)
  } else if (api) {
    const { result } = await api.sessions.models({ rpcId: randomUUID(), payload: { sessionId } })
    if (!result.ok) throw new Error(result.error.message)
  } else {
    const { events } = await readStored(ctx, sessionId)
    const { provider, model } = events.findLast((event) => event.type === 'request/header')?.data.header.config ??
      /** @type {any} */ (ctx.get('agentDefaultModel')).currentSelection()
    if (!ctx.agents.get(sessionId)) await ctx.agents.resume({ resumeSessionId: sessionId, agentOptions: { provider, model } })
  }
}

/**
 * Opens a stored background sub-agent with a message. Its parent is told when it ends.
 * @param {Context} ctx
 * @param {Agent} parent
 * @param {SessionId} id
 * @param {Pick<UserMessage, 'content' | 'source'>} message
 * @param {AbortSignal} signal
 */
export async function sendToSubAgent(ctx, parent, id, { content, source }, signal) {
  /** @type {any} */
  const subagents = ctx.get('subagents')
  if (subagents.followup) await subagents.followup(parent, id, content, { source, signal })
  else if (subagents[DELIVER_PROMPT]) await subagents[DELIVER_PROMPT](parent, id, content, source, signal, 'queue')
  // That method is not public. This one is, but it makes the message the parent's.
  else await subagents.sendMessage(parent, id, content, { signal })
}

/**
 * Finds a service that an app may give each session a copy of.
 * @param {Context} ctx
 * @param {Agent} agent
 * @param {string} name
 * @returns {any}
 */
export function serviceFor(ctx, agent, name) {
  return /** @type {any} */ (ctx.get('agentPresets'))?.serviceFor?.(agent, name) ?? ctx.get(name)
}
