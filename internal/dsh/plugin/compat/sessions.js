// Sessions, in the shape of any version of DSH.

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Session, SessionEvent, SessionHeader, SessionId } from '@deepseek-ai/dsh-session' */
/** @import {} from '@deepseek-ai/dsh-session-persistence' */

/**
 * Returns a live session's whole log. Later versions have a method in place of the property.
 * @param {Session & { snapshotEvents?: () => readonly SessionEvent[], events?: readonly SessionEvent[] }} session
 * @returns {readonly SessionEvent[]}
 */
export function eventsOf(session) {
  return session.snapshotEvents?.() ?? session.events ?? []
}

/**
 * Returns the number of events that a fork took over from its parent.
 * @param {Session & { inheritedEventCount?: number, header: { seedLength?: number } }} session
 * @returns {number}
 */
export function inheritedCountOf(session) {
  return session.inheritedEventCount ?? session.header.seedLength ?? 0
}

/**
 * Returns a live session's log, less what a fork inherited.
 * @param {Session} session
 * @returns {readonly SessionEvent[]}
 */
export function ownEventsOf(session) {
  return eventsOf(session).slice(inheritedCountOf(session))
}

/**
 * Returns the folder in which a session works now. In later versions that can change.
 * @param {Context} ctx
 * @param {Session} session
 * @returns {string | undefined}
 */
export function folderOf(ctx, session) {
  return ctx.get('workingDirectory')?.get(session) ?? session.header.cwd
}

/**
 * Lists the stored sessions. A revision changes whenever its session's log does.
 * @param {Context} ctx
 * @returns {Promise<{ header: SessionHeader, revision: string }[]>}
 */
export async function storedSessions(ctx) {
  /** @type {any} */
  const store = ctx.get('sessionPersistence')
  // Where both exist, list() gives bare headers.
  return (await (store?.listSnapshots?.() ?? store?.list())) ?? []
}

/**
 * Reads a stored session's log, without opening the session.
 * @param {Context} ctx
 * @param {SessionId} id
 * @returns {Promise<{ header: SessionHeader, events: readonly SessionEvent[], inheritedCount: number }>}
 */
export async function readStored(ctx, id) {
  /** @type {any} */
  const store = ctx.get('sessionPersistence')
  if (store.inspect) {
    const { events, meta, inheritedEventCount } = await store.inspect(id)
    return { header: meta, events, inheritedCount: inheritedEventCount ?? meta.seedLength ?? 0 }
  }
  const handle = await store.open(id, 'read')
  try {
    const read = await handle.read()
    return { header: handle.header, events: read.events ?? read, inheritedCount: handle.inheritedEventCount }
  } finally {
    await handle.close()
  }
}
