// Reads what the Telegram channel's plugin knows about a session. The bridge process interprets it.

import { eventsOf } from './compat/sessions.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Session } from '@deepseek-ai/dsh-session' */
/** @import { Channel } from './contract/tools.js' */

/**
 * @typedef {object} Ledger
 * @property {string} [root]
 * @property {{ prepare(sql: string): { get(...values: unknown[]): { route_key: unknown } | undefined } }} [db]
 * @property {(sessionId: string) => Record<string, any>[]} [managed]
 */

const PIN = 'SELECT route_key FROM channel_sessions WHERE session_id = ? AND session_created = ?'

/**
 * @param {Context} ctx
 * @param {Session} session
 * @returns {Channel}
 */
export function readChannel(ctx, session) {
  /** @type {Ledger | undefined} */
  const ledger = ctx.get('taskControlCodex')?.ledger
  const boundary = eventsOf(session).findLast(({ type }) => type === 'turn/start' || type === 'turn/end')
  const unfinished = ledger?.managed?.(session.id).filter((row) => row.finished_at === null)
  return {
    turn: boundary?.type === 'turn/start' ? boundary.data.turn : 0,
    ledger: ledger?.root,
    pin: String(ledger?.db?.prepare(PIN).get(session.id, session.header.createdAt)?.route_key ?? ''),
    inputs: unfinished?.map((row) => ({
      sessionCreated: row.session_created ?? 0,
      turn: row.claimed_turn ?? 0,
      blocked: Boolean(row.blocked),
      route: String(row.route),
      routeKey: String(row.route_key),
      raw: Buffer.from(row.raw ?? '').toString(),
    })),
  }
}
