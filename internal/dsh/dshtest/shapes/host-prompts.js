// By 0.1.5: a message to a sub-agent is its parent's, unless it goes through a method that a symbol names.

import { showSubgate } from '../shaping.js'

export const inject = ['subagents']

export function apply(ctx) {
  const prototype = Object.getPrototypeOf(ctx.subagents)
  showSubgate(prototype, 'followup', () => undefined)
  showSubgate(prototype, 'sendMessage', () => (sender, id, content, { signal }) =>
    ctx.subagents.followup(sender, id, content, { signal, source: { kind: 'agent-message', senderSessionId: sender.id } }))
  showSubgate(prototype, Symbol.for('dsh.subagent.deliverPrompt'), () => (parent, id, content, source, signal) =>
    ctx.subagents.followup(parent, id, content, { source, signal }))
}
