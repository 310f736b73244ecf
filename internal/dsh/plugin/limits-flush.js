// Gets each session's log to the disk after a write has failed, as it does on a full disk.
// DSH tries again only at the session's next event, so a crash would bring back work that was done or stopped.

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Session } from '@deepseek-ai/dsh-session' */

/** How long after an event, or after a failed attempt, a log is flushed. DSH has normally written it by then. */
const FLUSH_MS = 5_000

/** @param {Context} ctx */
export function retryFailedWrites(ctx) {
  /** @type {Map<Session, NodeJS.Timeout>} */
  const timers = new Map()

  /** @param {Session} session */
  function flushLater(session) {
    if (!timers.has(session)) timers.set(session, setTimeout(flush, FLUSH_MS, session).unref())
  }

  /** @param {Session} session */
  function flush(session) {
    timers.delete(session)
    const sessions = ctx.get('sessions')
    if (sessions?.get(session.id) === session) sessions.flush(session).catch(() => flushLater(session))
  }

  ctx.on('session/event', flushLater)
  ctx.effect(() => () => timers.forEach(clearTimeout))
}
