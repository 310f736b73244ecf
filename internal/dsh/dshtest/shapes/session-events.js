// By 0.1.5: a session has no `events`, but methods that give them.

import { Session } from '@deepseek-ai/dsh-session'
import { showSubgate } from '../shaping.js'

export function apply() {
  showSubgate(Session.prototype, 'events', () => undefined)
  showSubgate(Session.prototype, 'snapshotEvents', (_, session) => (from, to) => session.events.slice(from, to))
}
