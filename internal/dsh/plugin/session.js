// Describes DSH's sessions to the bridge process, where package lineage traces their origin.

import { eventsOf, folderOf, inheritedCountOf, readStored, storedSessions } from './compat/sessions.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Session, SessionEvent, SessionHeader } from '@deepseek-ai/dsh-session' */
/** @import { Bridge } from './bridge.js' */
/** @import { Origin, Session as SessionInfo } from './contract/host.js' */

/** @typedef {{ events: readonly SessionEvent[], inheritedCount: number }} Log */

/** @type {WeakMap<Session, SessionInfo>} */
const traced = new WeakMap()

/** @type {Bridge} */
let tracer

/**
 * Must be called before any session is described.
 * @param {Context} ctx
 * @param {Bridge} bridge
 */
export function mountSessions(ctx, bridge) {
  tracer = bridge
  /** @type {WeakSet<Session>} */
  const recorded = new WeakSet()
  ctx.on('session/event', (session, { type }) => {
    if (type !== 'user/message' || recorded.has(session)) return
    recorded.add(session)
    bridge.notify('host/opened', originOf(session.header, logOf(session)))
  })

  bridge.handle('host/listSessions', async () => {
    const all = [...(ctx.get('sessions')?.list() ?? []), ...(await storedSessions(ctx))]
    return all.map(({ header }) => header.id)
  })
  bridge.handle('host/readOrigin', async ({ id }) => {
    const live = ctx.get('sessions')?.get(id)
    if (live) return originOf(live.header, logOf(live))
    const stored = await readStored(ctx, id).catch(() => null)
    return stored && originOf(stored.header, stored)
  })
}

/**
 * Describes a live session. The first call for a fork or a sub-agent needs the bridge process.
 * @param {Context} ctx
 * @param {Session} session
 * @returns {Promise<SessionInfo>}
 */
export async function describeSession(ctx, session) {
  const info = traced.get(session) ?? (await describeStored(session.header, logOf(session)))
  traced.set(session, info)
  return { ...info, cwd: folderOf(ctx, session) }
}

/**
 * Describes a session that need not be live.
 * @param {SessionHeader} header
 * @param {Log} log
 * @returns {Promise<SessionInfo>}
 */
export async function describeStored(header, log) {
  const { id, createdAt, cwd, origin, parentSession } = header
  const session = { id, createdAt, cwd, origin }
  return parentSession || log.inheritedCount > 0 ? tracer.call('host/trace', { session, origin: originOf(header, log) }) : session
}

/**
 * @param {Session} session
 * @returns {Log}
 */
function logOf(session) {
  return { events: eventsOf(session), inheritedCount: inheritedCountOf(session) }
}

/**
 * @param {SessionHeader} header
 * @param {Log} log
 * @returns {Origin}
 */
function originOf({ id, parentSession: parent }, { events, inheritedCount }) {
  const inherited = []
  // DSH marks the end of what a fork inherits, and also of what a session had when it was resumed.
  let mayOpen = true
  for (const [index, event] of events.entries()) {
    mayOpen ||= event.type === 'session/end-seed'
    if (event.type !== 'user/message') continue
    if (index >= inheritedCount) return { id, parent, inherited, opening: event.data.id }
    if (mayOpen) inherited.push(event.data.id)
    mayOpen = false
  }
  return { id, parent, inherited }
}
