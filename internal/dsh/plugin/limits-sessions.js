// Keeps the bridge process up to date with each live session's log, and reads stored ones for it.

import { fstatSync } from 'node:fs'
import { isatty } from 'node:tty'
import { inheritedCountOf, ownEventsOf, readStored } from './compat/sessions.js'
import { isHeadless, receiptsOf, watchUnloggedChunks } from './compat/work.js'
import { condenser, textOf } from './limits-events.js'
import { messageOf } from './rpc.js'
import { describeStored } from './session.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { SessionEvent, SessionHeader, SessionId } from '@deepseek-ai/dsh-session' */
/** @import { Bridge } from './bridge.js' */
/** @import { Digest, Event, Header, Position } from './contract/limits.js' */

/**
 * @typedef {object} Entry
 * @property {Agent} agent
 * @property {(event: SessionEvent) => Event[]} condense
 * @property {number} revision counts the digests, so that the bridge process notices if it has missed one
 */

export class FollowedSessions {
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
    for (const agent of ctx.agents.list()) this.#open(agent)
    ctx.on('agent/created', ({ agent }) => void this.#open(agent), { prepend: true })
    ctx.on('agent/disposed', ({ agent }) => void this.#close(agent))
    ctx.on('session/event', (session, event) => this.#follow(session, event))
    watchUnloggedChunks(ctx, (agent, event) => this.#follow(agent.session, event))

    bridge.handle('limits/read', async ({ session }) => {
      const stored = await readStored(ctx, session)
      const [{ header }, own, receipts] = [stored, stored.events.slice(stored.inheritedCount), receiptsOf(ctx, session)]
      const parent = parentOf(header)
      const about = parent ? { id: session } : await describeStored(header, stored)
      const closing = parent && textOf(own.findLast((event) => event.type === 'assistant/message')?.data.message ?? {})
      return { session, revision: 0, header: { about, parent, closing }, events: own.flatMap(condenser((id) => receipts.has(id))) }
    })
  }

  /** Returns the whole log of every live session. */
  all() {
    return [...this.#entries.values()].map((entry) => this.#wholeLog(entry))
  }

  /**
   * Sends a live session's whole log again.
   * @param {SessionId} id
   */
  resend(id) {
    const entry = this.#entries.get(id)
    if (entry) this.#bridge.notify('limits/events', this.#wholeLog(entry))
  }

  /**
   * Sends a live session's next events.
   * @param {Agent} agent
   * @param {Event[]} events
   */
  send(agent, events) {
    const entry = this.#entries.get(agent.id)
    if (entry && events.length > 0) this.#bridge.notify('limits/events', { session: agent.id, revision: ++entry.revision, events })
  }

  /**
   * @param {Agent} agent
   * @returns {Position}
   */
  positionOf(agent) {
    return { session: agent.id, revision: this.#entries.get(agent.id)?.revision ?? 0 }
  }

  /**
   * Returns the agent of a session that has not moved past a position.
   * @param {Position} position
   */
  agentAt({ session, revision }) {
    const entry = this.#entries.get(session)
    return entry?.revision === revision ? entry.agent : undefined
  }

  /** @param {Agent} agent */
  #open(agent) {
    this.#entries.set(agent.id, { agent, condense: condenser(), revision: 0 })
    this.resend(agent.id)
  }

  /** @param {Agent} agent */
  #close(agent) {
    if (this.#entries.get(agent.id)?.agent !== agent) return
    this.#entries.delete(agent.id)
    this.#bridge.notify('limits/closed', { session: agent.id })
  }

  /**
   * @param {Agent['session']} session
   * @param {SessionEvent} event
   */
  #follow(session, event) {
    const entry = this.#entries.get(session.id)
    if (entry?.agent.session !== session) return
    // A failure is sent by the hook that responds to it, so that it arrives in time whenever DSH logs it.
    this.send(entry.agent, entry.condense(event).filter(({ type }) => type !== 'failed'))
  }

  /**
   * Condenses a live session's log from its start. The entry's later events continue from there.
   * @param {Entry} entry
   * @returns {Digest}
   */
  #wholeLog(entry) {
    const [ctx, { id, session }] = [this.#ctx, entry.agent]
    // A fork's lineage takes time to trace. Until its first step, it is treated as one that may be a guest's.
    const about = { id, untraced: Boolean(session.header.parentSession) || inheritedCountOf(session) > 0 }
    /** @type {Header} */
    const header = { about, parent: parentOf(session.header), headless: isHeadless(ctx) ? { typedAt: lastTyping() } : undefined }
    const position = { session: id, revision: entry.revision }
    try {
      /** @type {Set<string> | undefined} */
      let receipts = receiptsOf(ctx, id)
      entry.condense = condenser((message) => (receipts ?? receiptsOf(ctx, id)).has(message))
      const events = ownEventsOf(session).flatMap(entry.condense)
      receipts = undefined
      return { ...position, header, events }
    } catch (error) {
      return { ...position, header: { ...header, unreadable: messageOf(error) }, events: [] }
    }
  }
}

/** @param {SessionHeader} header */
function parentOf({ origin, parentSession }) {
  return origin === 'subagent' ? parentSession : undefined
}

/** Returns when someone last typed on this process's terminal, if it has one on which anyone has. */
function lastTyping() {
  const terminal = [0, 1, 2].find(isatty)
  if (terminal === undefined) return undefined
  const { atime, ctime } = fstatSync(terminal)
  return atime > ctime ? atime.toJSON() : undefined
}
