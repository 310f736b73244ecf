// Keeps the bridge process up to date with each live session's log, and reads stored ones for it.

import { log } from './bridge.js'
import { watchJobs } from './compat/jobs.js'
import { ownEventsOf, readStored, storedSessions } from './compat/sessions.js'
import { isHeadless, storedReminders, watchStoredReminders } from './compat/work.js'
import { condenser } from './limits-events.js'
import { messageOf } from './rpc.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { SessionEvent, SessionHeader, SessionId } from '@deepseek-ai/dsh-session' */
/** @import { Bridge } from './bridge.js' */
/** @import { JobList } from './compat/jobs.js' */
/** @import { CatchUp, Digest, Event } from './contract/limits.js' */

/** DSH kills its jobs as it stops, so a killed job counts as running until it is clear that DSH goes on. */
const KILLED_JOB_MS = 10_000

/**
 * @typedef {object} Entry
 * @property {Agent} agent
 * @property {(event: SessionEvent) => Event[]} condense
 * @property {Digest & { events: Event[] }} digest the whole of it, for a bridge process that starts again
 */

export class FollowedSessions {
  #ctx
  #bridge
  /** @type {Map<SessionId, Entry>} */
  #entries = new Map()
  /** @type {Promise<unknown>} */
  #remindersSent = Promise.resolve()

  /**
   * @param {Context} ctx
   * @param {Bridge} bridge
   */
  constructor(ctx, bridge) {
    this.#ctx = ctx
    this.#bridge = bridge
    for (const agent of ctx.agents.list()) this.#open(agent)
    ctx.on('agent/created', ({ agent }) => this.#open(agent), { prepend: true })
    ctx.on('agent/disposed', ({ agent }) => this.#close(agent))
    ctx.on('session/event', (session, event) => {
      const entry = this.#entries.get(session.id)
      if (entry?.agent.session !== session) return
      // A failure is added by the hook that responds to it, so that it is there in time whenever DSH logs it.
      for (const condensed of entry.condense(event)) if (condensed.type !== 'failed') this.add(entry.agent, condensed)
    })
    watchJobs(ctx, (owner, jobs) => this.#sendJobs(owner, jobs))
    watchStoredReminders(ctx, () => void this.#sendReminders())

    /** @type {CatchUp['policy']} */
    let policy = []
    bridge.handle('limits/keepPolicy', (snapshot) => void (policy = snapshot))
    bridge.handle('limits/catchUp', () => ({ policy, live: [...this.#entries.values()].map(({ digest }) => digest) }))
    bridge.handle('limits/ready', async () => {
      await ctx.get('loader')?.await()
      await bridge.connect()
      await this.#sendReminders()
      return !isHeadless(ctx)
    })
    bridge.handle('limits/stored', async () => (await storedSessions(ctx)).map(({ header, revision }) => ({ id: header.id, revision: String(revision) })))
    bridge.handle('limits/read', async ({ session }) => {
      const { header, events, inheritedCount } = await readStored(ctx, session)
      return digestOf(header, events.slice(inheritedCount), condenser())
    })
  }

  /**
   * Adds an event to a live session's digest.
   * @param {Agent} agent
   * @param {Event} event
   */
  add(agent, event) {
    const digest = this.#entries.get(agent.id)?.digest
    if (digest) this.#bridge.notify('limits/events', { session: agent.id, seen: digest.events.push(event) - 1, parent: digest.parent, events: [event] })
  }

  /**
   * Returns the agent of a session whose digest has not grown past a position.
   * @param {{ session: SessionId, seen: number }} position
   */
  unmovedAgent({ session, seen }) {
    const entry = this.#entries.get(session)
    return entry?.digest.events.length === seen ? entry?.agent : undefined
  }

  /**
   * @param {Agent} agent
   * @returns {string | undefined} how its last turn ended
   */
  lastEnding(agent) {
    return this.#entries.get(agent.id)?.digest.events.findLast(({ type }) => type === 'turn/end')?.ending
  }

  /** @param {Agent} agent */
  #open(agent) {
    const condense = condenser()
    let digest
    try {
      digest = digestOf(agent.session.header, ownEventsOf(agent.session), condense)
    } catch (error) {
      // With no event at all, the first to come would be taken for the start of a readable log.
      digest = { ...digestOf(agent.session.header, [], condense), unreadable: messageOf(error), events: [{ type: 'unreadable', time: Date.now() }] }
    }
    this.#entries.set(agent.id, { agent, condense, digest })
    this.#bridge.notify('limits/events', { ...digest, events: [...digest.events] })
  }

  /** @param {Agent} agent */
  #close(agent) {
    if (this.#entries.get(agent.id)?.agent !== agent) return
    this.#entries.delete(agent.id)
    this.#bridge.notify('limits/closed', { session: agent.id })
  }

  /**
   * @param {Agent} agent
   * @param {JobList} registry
   */
  #sendJobs(agent, registry) {
    if (this.#entries.get(agent.id)?.agent !== agent) return
    const jobs = registry.list(agent).filter(
      ({ status, finishedAt }) => !finishedAt || (status === 'killed' && Date.now() - finishedAt < KILLED_JOB_MS),
    )
    this.add(agent, { type: 'jobs', time: Date.now(), jobs: jobs.map(({ id, label }) => `${id}: ${label}`) })
    if (jobs.some(({ finishedAt }) => finishedAt)) setTimeout(() => this.#sendJobs(agent, registry), KILLED_JOB_MS).unref()
  }

  #sendReminders() {
    const send = async () => {
      const reminders = await storedReminders(this.#ctx)
      if (reminders) this.#bridge.notify('limits/reminders', reminders)
    }
    return (this.#remindersSent = this.#remindersSent.then(send).catch((error) => log(`DSH's reminders can't be listed: ${messageOf(error)}`)))
  }
}

/**
 * @param {SessionHeader} header
 * @param {readonly SessionEvent[]} events the session's own
 * @param {Entry['condense']} condense
 * @returns {Entry['digest']}
 */
function digestOf({ id, origin, parentSession }, events, condense) {
  return { session: id, seen: 0, parent: origin === 'subagent' ? parentSession : undefined, events: events.flatMap(condense) }
}
