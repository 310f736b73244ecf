// What a plugin needs in order to let package driver open sessions and send messages, on any version of DSH.

import { randomUUID } from 'node:crypto'
import { Socket } from 'node:net'
import { Connection } from '../plugin/rpc.js'

/** The file descriptor on which DSH inherits its socket. */
const SOCKET_FD = 3

/**
 * Serves this module's methods and the caller's own, and returns the connection. DSH ends when the other side does.
 * The types of one version of DSH would not suit the others, so they are set aside here.
 * @param {any} ctx
 * @param {Record<string, (params: any, signal: AbortSignal) => unknown>} methods
 */
export function serve(ctx, methods) {
  const all = {
    ready: async () => void (await ctx.get('loader').await()),
    open: async (/** @type {Opening} */ opening) => (await open(ctx, opening)).session.seq,
    prompt: (/** @type {{ id: string, text: string }} */ { id, text }) => prompt(ctx.agents.get(id), text),
    ...methods,
  }
  const socket = new Socket({ fd: SOCKET_FD }).on('error', () => {})
  const connection = new Connection(socket, socket, new Map(Object.entries(all)))
  ctx.effect(() => () => socket.destroy())
  socket.on('end', () => process.kill(process.pid, 'SIGTERM'))
  return connection
}

/**
 * The fields of Go's driver.Session.
 * @typedef {{ id: string, provider: string, model: string, forkOf?: string, inherits?: number, parent?: string }} Opening
 */

/**
 * Creates a session, and returns its agent.
 * @param {any} ctx
 * @param {Opening} opening
 * @param {(agentCtx: any) => void} [setup]
 */
export async function open(ctx, { id, provider, model, forkOf, inherits, parent }, setup) {
  const source = forkOf && ctx.agents.get(forkOf).session
  const seed = source && eventsOf(source).slice(0, inherits)
  const meta = { cwd: process.cwd(), parentSession: parent }
  // Later versions keep a fork's count of inherited events beside its header.
  const fork = source && ('isSeeded' in source.header
    ? { seed, meta: { ...meta, isSeeded: true }, inheritedEventCount: seed.length }
    : { seed, meta: { ...meta, seedLength: seed.length } })
  return (await ctx.agents.create({ sessionId: id, agentOptions: { provider, model }, setup, meta, ...fork })).agent
}

/**
 * Sends a person's message, and returns the events that were logged until the agent was idle.
 * @param {any} agent
 * @param {string} text
 */
async function prompt(agent, text) {
  const start = agent.session.seq
  agent.followup(userMessage(text))
  await agent.whenIdle()
  return eventsOf(agent.session).slice(start)
}

/**
 * @param {string | object[]} content
 * @param {object} source
 */
export function userMessage(content, source = { kind: 'user' }) {
  return { id: randomUUID(), role: 'user', source, content: typeof content === 'string' ? [{ type: 'text', text: content }] : content }
}

/**
 * Returns a live session's log. The plugin has its own copy of this function, so that a fault in that one can't hide itself.
 * @param {any} session
 * @returns {any[]}
 */
export function eventsOf(session) {
  return session.snapshotEvents?.() ?? session.events
}
