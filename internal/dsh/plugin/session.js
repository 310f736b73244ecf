// A DSH session, as the bridge process is told of it.

import { storedSessions } from './compat/sessions.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Session, SessionHeader, SessionId } from '@deepseek-ai/dsh-session' */
/** @import { Session as SessionInfo } from './contract/host.js' */

/** @type {WeakMap<Session, SessionInfo>} */
const described = new WeakMap()

/**
 * @param {Context} ctx
 * @param {Session} session
 * @returns {Promise<SessionInfo>}
 */
export async function describeSession(ctx, session) {
  const info = described.get(session) ?? { ...session.header, ancestors: await ancestorsOf(ctx, session.header) }
  described.set(session, info)
  return info
}

/**
 * Lists the sessions from which one was forked or delegated, nearest first.
 * @param {Context} ctx
 * @param {SessionHeader} header
 * @returns {Promise<SessionId[]>}
 */
export async function ancestorsOf(ctx, header) {
  /** @type {SessionId[]} */
  const ancestors = []
  /** @type {SessionHeader[] | undefined} */
  let stored
  for (let id = header.parentSession; id && !ancestors.includes(id); ) {
    ancestors.push(id)
    const live = ctx.get('sessions')?.get(id)?.header
    if (!live) stored ??= (await storedSessions(ctx)).map(({ header }) => header)
    id = (live ?? stored?.find((other) => other.id === id))?.parentSession
  }
  return ancestors
}
