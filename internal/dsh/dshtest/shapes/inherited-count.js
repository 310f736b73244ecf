// By 0.1.5: a header says only whether its session is a fork, and the session has the count.

import { showSubgate } from '../shaping.js'

export function apply(ctx) {
  const reshape = (session) => {
    const { seedLength } = session.header
    showSubgate(session, 'header', (header) => ({ ...header, seedLength: undefined, isSeeded: seedLength !== undefined }))
    showSubgate(session, 'inheritedEventCount', () => seedLength ?? 0)
  }
  ctx.on('session/created', reshape, { prepend: true })
}
