// A mock of the Telegram channel's ledger. A turn claims its session's waiting rows, and its end finishes them.

import { join } from 'node:path'
import { DatabaseSync } from 'node:sqlite'

export function apply(ctx) {
  const db = new DatabaseSync(':memory:')
  db.exec(`
    CREATE TABLE channel_sessions (session_id TEXT PRIMARY KEY, session_created INTEGER, route_key TEXT);
    CREATE TABLE receipts (session_id TEXT, session_created INTEGER, claimed_turn INTEGER, finished_at INTEGER, blocked TEXT, route TEXT, route_key TEXT, raw BLOB)`)
  ctx.on('session/event', (session, { type, data }) => {
    if (type === 'turn/start') db.prepare('UPDATE receipts SET claimed_turn = ? WHERE session_id = ? AND claimed_turn IS NULL').run(data.turn, session.id)
    if (type === 'turn/end' && !globalThis.leaveUnfinished) db.prepare('UPDATE receipts SET finished_at = 1 WHERE session_id = ?').run(session.id)
  })
  ctx.provide('taskControlCodex', {
    ledger: { root: join(process.cwd(), '.ledger'), db, managed: (id) => db.prepare('SELECT * FROM receipts WHERE session_id = ?').all(id) },
  })
  globalThis.receive = ({ id, header }, pin, updates) => {
    db.prepare('INSERT OR REPLACE INTO channel_sessions VALUES (?, ?, ?)').run(id, header.createdAt, pin)
    for (const raw of updates) {
      const chat = String(JSON.parse(raw).message.chat.id)
      db.prepare("INSERT INTO receipts VALUES (?, ?, NULL, NULL, NULL, 'tg', ?, ?)").run(id, header.createdAt, chat, Buffer.from(raw))
    }
  }
}
