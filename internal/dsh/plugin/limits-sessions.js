// Sessions as the limits see them: a digest of each one's log, and its reminders.

import { randomUUID } from 'node:crypto'
import { describeSession } from './session.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { UserMessage } from '@deepseek-ai/dsh-llm' */
/** @import { Session, SessionEvent, SessionId } from '@deepseek-ai/dsh-session' */
/** @import { ToolRunContext } from '@deepseek-ai/dsh-tools' */
/** @import {} from '@deepseek-ai/dsh-goal' */
/** @import { Bridge } from './bridge.js' */

const ANSWER_TIMEOUT_MS = 30_000

/**
 * What Go reads as policy.Sender and policy.Event.
 * @typedef {{ kind: string, plugin?: string, round?: number }} Sender
 * @typedef {{ type: string, time: number, source?: Sender, operation?: string }} CountedEvent
 */

/**
 * @typedef {object} Entry
 * @property {Agent} agent
 * @property {Promise<unknown>} answered settles when every question so far has
 * @property {CountedEvent[]} [digest] read from the log once, and then kept up as events come
 */

export class GuardedSessions {
  #ctx
  #bridge
  /** @type {Map<SessionId, Entry>} */
  #entries = new Map()

  /**
   * @param {Context} ctx
   * @param {Bridge} bridge
   */
  constructor(ctx, bridge) {
    this.#ctx = ctx
    this.#bridge = bridge
    bridge.handle('limits/events', ({ session, skip }) => this.#digest(session).slice(skip))
    bridge.handle('limits/reminders', ({ session }, signal) =>
      ctx.tools.get('schedule_list', this.#liveAgent(session)) ? this.#runTool(session, 'schedule_list', {}, signal) : [],
    )
    bridge.handle('limits/remove', ({ session, id }, signal) => this.#runTool(session, 'schedule_delete', { id }, signal))
    ctx.on('session/event', (session, event) => {
      const entry = this.#entries.get(session.id)
      if (entry?.agent.session === session && isCounted(event)) entry.digest?.push(condense(event))
    })
    // If this fails, the first decision reads the log.
    ctx.on('agent/created', ({ agent }) => void this.ask(agent, 'limits/follow').catch(() => {}))
    ctx.on('agent/disposed', ({ agent }) => void this.#forget(agent))
  }

  /**
   * Calls the bridge process about an agent's session, after the earlier calls about it.
   * @param {Agent} agent
   * @param {string} method
   * @param {object} [params]
   * @param {AbortSignal} [cancel]
   * @returns {Promise<any>}
   */
  ask(agent, method, params, cancel) {
    const entry = this.#entryOf(agent)
    const signal = AbortSignal.any([AbortSignal.timeout(ANSWER_TIMEOUT_MS), ...(cancel ? [cancel] : [])])
    const answer = entry.answered.then(async () =>
      this.#bridge.call(method, { session: await describeSession(this.#ctx, agent.session), ...params }, { signal }),
    )
    entry.answered = answer.catch(() => {})
    return answer
  }

  /** @param {Agent} agent */
  #entryOf(agent) {
    const known = this.#entries.get(agent.id)
    if (known?.agent === agent) return known
    /** @type {Entry} */
    const entry = { agent, answered: Promise.resolve() }
    this.#entries.set(agent.id, entry)
    return entry
  }

  /** @param {Agent} agent */
  async #forget(agent) {
    // The end of its last turn may still need the digest.
    await this.#entries.get(agent.id)?.answered
    if (this.#entries.get(agent.id)?.agent !== agent) return
    this.#entries.delete(agent.id)
    this.#bridge.notify('limits/forget', { session: { id: agent.id } })
  }

  /** @param {SessionId} id */
  #liveAgent(id) {
    const agent = this.#ctx.agents.get(id)
    if (!agent) throw new Error('the session is closed')
    return agent
  }

  /** @param {SessionId} id */
  #digest(id) {
    const entry = this.#entries.get(id) ?? this.#entryOf(this.#liveAgent(id))
    return (entry.digest ??= ownEvents(entry.agent.session).filter(isCounted).map(condense))
  }

  /**
   * Runs the body of a schedule tool. Through the registry, a policy that asks before tools would refuse it.
   * @param {SessionId} id
   * @param {string} name
   * @param {object} args
   * @param {AbortSignal} signal
   */
  async #runTool(id, name, args, signal) {
    const agent = this.#liveAgent(id)
    const tool = this.#ctx.tools.get(name, agent)
    if (!tool) throw new Error(`the session has no tool ${name}`)
    const call = /** @type {ToolRunContext} */ ({ callId: `subgate-${randomUUID()}`, name, arguments: args, agent, signal })
    const value = /** @type {{ code?: string, message?: string }} */ (await tool.execute(args, call))
    // These tools give their errors as values.
    if (value.code && value.code !== 'schedule_not_found') throw new Error(`${value.code}: ${value.message}`)
    return value
  }
}

/**
 * @param {UserMessage} message
 * @returns {Sender}
 */
export function senderOf({ source }) {
  // Only what DSH itself defines: another plugin's source may use these names for anything.
  if (source?.kind === 'plugin') return { kind: source.kind, plugin: source.plugin }
  if (source?.kind === 'goal') return { kind: source.kind, round: source.round }
  return { kind: source?.kind }
}

/**
 * Leaves out what a fork inherited. Later versions of DSH have a method in place of the property.
 * @param {Session & { snapshotEvents?: () => readonly SessionEvent[] }} session
 */
function ownEvents(session) {
  return (session.snapshotEvents?.() ?? session.events).slice(session.header.seedLength ?? 0)
}

/** @param {SessionEvent} event */
function isCounted({ type }) {
  return type === 'turn/start' || type === 'user/message' || type === 'goal/change'
}

/**
 * @param {SessionEvent} event
 * @returns {CountedEvent}
 */
function condense({ type, time, data }) {
  if (type === 'user/message') return { type, time, source: senderOf(data) }
  return type === 'goal/change' ? { type, time, operation: data.operation } : { type, time }
}
