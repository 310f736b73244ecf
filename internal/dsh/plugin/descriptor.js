// The service mcpBridge, by which other plugins learn an agent's tools and get a ticket for them.

import { randomBytes, randomUUID } from 'node:crypto'
import { executeTool, plainMessage, toolsOf } from './compat/llm.js'
import { describeSession } from './session.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { SessionId } from '@deepseek-ai/dsh-session' */
/** @import { ToolExecutionInput } from '@deepseek-ai/dsh-tools' */
/** @import { Bridge } from './bridge.js' */
/** @import { BridgeOffer, DirectCall } from './contract/descriptor.js' */

/**
 * An agent's tickets since its last turn ended.
 * @typedef {object} Holder
 * @property {Agent} agent
 * @property {Map<string, number>} expiries each ticket's end, in Unix milliseconds
 * @property {AbortController} revoked
 * @property {Promise<unknown>} queue settles when the calls so far have ended
 */

const TICKET_BYTES = 24

/**
 * @param {Context} ctx
 * @param {Bridge} bridge
 */
export function mountDescriptor(ctx, bridge) {
  const tickets = new Tickets(ctx)
  /** @type {BridgeOffer | undefined} */
  let offer
  bridge.handle('descriptor/offer', (latest) => (offer = latest))
  bridge.handle('descriptor/holder', async (ticket) => {
    const agent = tickets.holderOf(ticket)?.agent
    return agent ? { session: await describeSession(ctx, agent.session), tools: toolsOf(ctx, agent) } : null
  })
  bridge.handle('descriptor/execute', (call, signal) => tickets.execute(call, signal))

  if (ctx.get('mcpBridge')) return
  ctx.provide('mcpBridge', {
    /** @param {SessionId} agentId */
    descriptor(agentId) {
      const agent = ctx.agents.get(agentId)
      if (!offer || !agent || agent.session.header.origin === 'subagent') return undefined
      const tools = toolsOf(ctx, agent).filter(offeredTo(agentId, offer))
      return {
        name: offer.name,
        url: offer.url,
        ticket: tickets.issue(agent, offer.ticketTtlMs),
        tools: tools.map(({ name, description, parameters }) => ({ name, description, inputSchema: parameters })),
      }
    },
  })
}

/**
 * Decides by the session's own ID, since the caller needs an answer at once. The bridge process checks each call against the whole lineage.
 * @param {string} id
 * @param {BridgeOffer} offer
 * @returns {(tool: { name: string }) => boolean}
 */
function offeredTo(id, { guests, ownerPrefixes, replaced }) {
  const longest = [...Object.keys(guests), ...ownerPrefixes].sort().findLast((prefix) => id.startsWith(prefix))
  const guestTools = guests[longest ?? '*']
  return ({ name }) => (guestTools ? guestTools.includes(name) : !replaced.includes(name))
}

class Tickets {
  #ctx
  /** @type {Map<SessionId, Holder>} */
  #holders = new Map()

  /** @param {Context} ctx */
  constructor(ctx) {
    this.#ctx = ctx
    ctx.on('session/event', (session, { type }) => type === 'turn/end' && this.#revoke(session.id))
    ctx.on('agent/disposed', ({ agent }) => this.#revoke(agent.id))
  }

  /**
   * @param {Agent} agent
   * @param {number} lifetime in milliseconds
   */
  issue(agent, lifetime) {
    const holder = this.#holders.get(agent.id) ?? { agent, expiries: new Map(), revoked: new AbortController(), queue: Promise.resolve() }
    this.#holders.set(agent.id, holder)
    for (const [old, expiry] of holder.expiries) if (expiry <= Date.now()) holder.expiries.delete(old)
    const ticket = randomBytes(TICKET_BYTES).toString('hex')
    holder.expiries.set(ticket, Date.now() + lifetime)
    return ticket
  }

  /** @param {string} ticket */
  holderOf(ticket) {
    return [...this.#holders.values()].find(({ expiries }) => (expiries.get(ticket) ?? 0) > Date.now())
  }

  /**
   * Runs an agent's calls one at a time, since outside its loop DSH would let any two overlap.
   * @param {DirectCall} call
   * @param {AbortSignal} hungUp
   */
  async execute({ ticket, callId = `call_${randomUUID()}`, tool, args }, hungUp) {
    const holder = this.holderOf(ticket)
    if (!holder) throw new Error("the ticket's turn or its lifetime is over")
    const { agent } = holder
    const signal = AbortSignal.any([hungUp, holder.revoked.signal])
    const call = { callId: /** @type {ToolExecutionInput['callId']} */ (callId), name: tool, arguments: JSON.parse(args), agent, signal }
    const running = holder.queue.then(() => this.#ctx.agents.withInitiator(agent, () => executeTool(this.#ctx, call)))
    holder.queue = running.catch(() => {})
    const { content, isError, additionalContexts = [] } = await running
    return { content, isError, messages: additionalContexts.map(plainMessage) }
  }

  /** @param {SessionId} id */
  #revoke(id) {
    this.#holders.get(id)?.revoked.abort(new Error("the ticket's turn is over"))
    this.#holders.delete(id)
  }
}
