// A stand-in for the Telegram channel's receipts and its /stop, on each version of DSH.
// As in the channel, a receipt's outcome follows from the session's stored log alone, and never changes once it is set.

import { existsSync, mkdirSync, readFileSync, renameSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { agentEvents } from '@deepseek-ai/dsh-agent'
import { eventsOf, userMessage } from '../driver/driver.js'
import { reopen } from './control.js'

export const inject = ['agentDefaultModel', 'agents', 'sessions']

/** How many times the channel wakes an idle agent for one queued message. */
const MAX_WAKES = 3
const REOPEN_TIMEOUT_MS = 60_000

/**
 * A row of the channel's ledger. Only text, reply and wakes are this stand-in's own.
 * @typedef {object} Receipt
 * @property {string} dsh_id
 * @property {string} session_id
 * @property {number} session_created
 * @property {'tg' | 'a2a'} route
 * @property {number | null} claimed_turn
 * @property {number | null} finished_at
 * @property {string | null} outcome
 * @property {string | null} blocked
 * @property {string} text
 * @property {string} reply
 * @property {number} wakes
 */

/** @param {any} ctx */
export function apply(ctx) {
  const channel = new Channel(ctx)
  ctx.provide('taskControlCodex', { ledger: { root: channel.folder, managed: (/** @type {string} */ id) => structuredClone(channel.receiptsOf(id)) } })
  ctx.provide('dshtestChannel', channel)

  ctx.on('agent/created', (/** @type {any} */ { agent }) => channel.attach(agent), { prepend: true })
  ctx.on('agent/status', (/** @type {any} */ { agent }) => channel.poll(agent))
  ctx.on('agent/inbox/discarded', (/** @type {any} */ { agent }) => channel.poll(agent))
  ctx.on('agent/pre-step', async (/** @type {any} */ { agent, turn }, /** @type {any} */ next) => {
    await channel.reconcile(agent.session, turn)
    return next()
  })
  void ctx.get('loader').await().then(() => channel.recover(), () => {})
}

class Channel {
  #ctx
  folder = join(process.cwd(), '.ledger')
  #file = join(this.folder, 'receipts.json')
  /**
   * Each session that /stop has paused maps to the owner's message that ends the pause, or to null until there is one.
   * @type {{ receipts: Receipt[], pauses: Record<string, string | null> }}
   */
  #state = existsSync(this.#file) ? JSON.parse(readFileSync(this.#file, 'utf8')) : { receipts: [], pauses: {} }

  /** @param {any} ctx */
  constructor(ctx) {
    this.#ctx = ctx
  }

  /** @param {string} id */
  receiptsOf(id) {
    return this.#state.receipts.filter((receipt) => receipt.session_id === id)
  }

  /** Opens the sessions whose receipts were open when DSH ended. */
  async recover() {
    for (const { session_id: id } of this.#state.receipts.filter((receipt) => !receipt.finished_at)) {
      await reopen(this.#ctx, id, AbortSignal.timeout(REOPEN_TIMEOUT_MS)).then((agent) => this.poll(agent), report)
    }
  }

  /**
   * Queues a message without waking the agent, stores it, and only then wakes the agent.
   * @param {string} id
   * @param {{ text: string, agent?: string }} message agent names the sender of mail
   */
  async receive(id, { text, agent: sender }) {
    const agent = await reopen(this.#ctx, id, AbortSignal.timeout(REOPEN_TIMEOUT_MS))
    const message = userMessage(text, sender ? { kind: 'agent-message', form: 'relay', senderSessionId: `a2a:${sender}` } : { kind: 'user' })
    const origin = { dsh_id: message.id, session_id: id, session_created: agent.session.header.createdAt }
    const progress = { claimed_turn: null, finished_at: null, outcome: null, blocked: null, reply: '', wakes: 0 }
    this.#state.receipts.push({ ...origin, ...progress, route: sender ? 'a2a' : 'tg', text })
    if (!sender && this.#isPaused(agent)) this.#state.pauses[id] = message.id
    this.#save()
    agent.send(message, 'next-turn', false)
    this.poll(agent)
    return message.id
  }

  /**
   * The command /stop ends the turn, keeps the queue, and pauses the session until the owner's next message.
   * @param {any} agent
   */
  async stop(agent) {
    const { session } = agent
    this.#state.pauses[agent.id] = null
    this.#save()
    const turn = agent.status === 'running' && eventsOf(session).findLast(({ type }) => type === 'turn/start').data.turn
    agent.cancel({ kind: 'user' }, { keepInbox: true })
    await agent.whenIdle()
    // A message that the turn had claimed, and that no step has logged, is added to the history outside any turn.
    const logged = new Set(eventsOf(session).flatMap(({ type, data }) => (type === 'user/message' ? data.id : [])))
    for (const [id, { message, claims }] of fatesIn(session)) {
      if (claims.includes(turn) && !logged.has(id)) session.append('user/message', message, { surfaceOp: 'append' })
    }
  }

  /**
   * Replaces the agent's private methods, as the channel does, so that nothing starts while its session is paused.
   * @param {any} agent
   */
  attach(agent) {
    const { wakeDriver, turn, runMaintenance, cancel, inbox } = agent
    const { claim } = inbox
    agent.wakeDriver = (/** @type {boolean} */ isAfterAbort) => this.#isPaused(agent) || wakeDriver.call(agent, isAfterAbort)
    agent.turn = async () => !this.#isPaused(agent) && turn.call(agent)
    agent.runMaintenance = (/** @type {unknown} */ job) => (this.#isPaused(agent) ? Promise.reject(new Error('/stop is in force')) : runMaintenance.call(agent, job))
    agent.cancel = (/** @type {any} */ cause, /** @type {any} */ options) =>
      cancel.call(agent, cause, cause.kind === 'disposed' && this.#isPaused(agent) ? { keepInbox: true } : options)

    // The message that ends a pause goes ahead of all that were queued during it.
    inbox.claim = (/** @type {string} */ target, /** @type {number} */ number) => {
      const index = inbox.nextTurn.findIndex((/** @type {any} */ { id }) => id === this.#state.pauses[agent.id])
      if (index < 0) return claim.call(inbox, target, number)
      delete this.#state.pauses[agent.id]
      this.#save()
      const [message] = inbox.mutate('next-turn', index, 1, [], false)
      agentEvents(this.#ctx, agent).emit('agent/inbox/claimed', { message, turn: number })
      return [message]
    }
  }

  /**
   * Brings a session's receipts up to date, and wakes its agent if one of their messages is still queued.
   * @param {any} agent
   */
  poll(agent) {
    const wake = () => {
      const queued = new Set(agent.inbox.nextTurn.map((/** @type {any} */ { id }) => id))
      const waiting = this.receiptsOf(agent.id).find((receipt) => queued.has(receipt.dsh_id) && !receipt.finished_at && receipt.wakes < MAX_WAKES)
      if (!waiting || agent.status !== 'idle' || this.#isPaused(agent)) return
      waiting.wakes++
      agent.wakeDriver()
    }
    if (this.receiptsOf(agent.id).length > 0) Promise.resolve().then(() => this.reconcile(agent.session)).then(wake).catch(report)
  }

  /**
   * Settles the receipts from the log. It throws if the given turn has claimed a message for the second time.
   * @param {any} session
   * @param {number} [turn]
   */
  async reconcile(session, turn) {
    if (this.receiptsOf(session.id).length === 0) return
    const fates = fatesIn(session)
    await this.#ctx.sessions.flush(session)
    let isReplay = false
    for (const receipt of this.receiptsOf(session.id)) {
      const { claims = [], isCanceled, ending, replies = [] } = fates.get(receipt.dsh_id) ?? {}
      receipt.claimed_turn ??= claims[0] ?? null
      if (claims.length > 1) {
        receipt.blocked = 'duplicate_claim'
        isReplay ||= claims.includes(turn)
      } else if (!receipt.finished_at && (ending || (isCanceled && claims.length === 0))) {
        const reply = replies.join('\n\n')
        const outcome = !ending ? 'canceled_before_run' : ending !== 'completed' ? 'interrupted_unknown' : reply ? 'turn_completed' : 'no_result'
        Object.assign(receipt, { outcome, reply, finished_at: Date.now() })
      }
    }
    this.#save()
    if (isReplay) throw new Error('the channel has blocked a second run of a message')
  }

  /** @param {any} agent */
  #isPaused(agent) {
    return this.#state.pauses[agent.id] === null
  }

  #save() {
    mkdirSync(this.folder, { recursive: true })
    writeFileSync(`${this.#file}.new`, JSON.stringify(this.#state))
    renameSync(`${this.#file}.new`, this.#file)
  }
}

/**
 * Returns what a session's own log says of each message that was queued: which turns claimed it, and how the last of them went.
 * @param {any} session
 */
function fatesIn(session) {
  /** @type {Map<string, { message: any, claims: any[], replies: string[], isCanceled?: boolean, ending?: string }>} */
  const fates = new Map()
  /** @type {Record<string, any[]>} */
  const queues = { 'next-turn': [], 'next-step': [] }
  /** @type {number | null} */
  let turn = null
  const claimedByTurn = () => [...fates.values()].filter(({ claims }) => claims.includes(turn))
  for (const { type, data } of eventsOf(session).slice(session.inheritedEventCount ?? session.header.seedLength ?? 0)) {
    if (type === 'turn/start') {
      turn = data.turn
    } else if (type === 'agent/inbox/spliced') {
      for (const message of data.inserted) fates.set(message.id, fates.get(message.id) ?? { message, claims: [], replies: [] })
      for (const { id } of queues[data.target].splice(data.start, data.removedCount ?? 0, ...data.inserted)) {
        const fate = /** @type {any} */ (fates.get(id))
        if (data.outcome === 'canceled') fate.isCanceled = true
        else fate.claims.push(turn)
      }
    } else if (type === 'assistant/message') {
      const texts = data.message.content.flatMap((/** @type {any} */ block) => (block.type === 'text' && block.text) || [])
      for (const fate of claimedByTurn()) fate.replies.push(...texts)
    } else if (type === 'turn/end') {
      for (const fate of claimedByTurn()) fate.ending = data.reason.kind
      turn = null
    }
  }
  return fates
}

/** @param {Error} error */
function report(error) {
  console.error(`channel: ${error.message}`)
}
