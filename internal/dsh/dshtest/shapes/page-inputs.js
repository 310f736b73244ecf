// From 0.2.0, a human's late answer to a question is a message of its own kind.
// After 0.2.1, so is a press of the button that continues a failed turn, and that message is empty.
// From late 0.2.2, the scheduler tells a session of a change to one of its reminders.

import { randomUUID } from 'node:crypto'

export function apply(ctx) {
  const message = (source, ...content) => ({ id: randomUUID(), role: 'user', source, content })
  ctx.provide('dshtestPage', {
    answerLate: (agent) => agent.steer(message({ kind: 'user-question-reply', callId: 'c1', outcome: 'answered' }, { type: 'text', text: 'Yes.' })),
    changeReminder: (agent) => agent.inject(message({ kind: 'schedule' }, { type: 'text', text: '[SCHEDULE CHANGE]\nschedule_id_json: "schedule-1"' })),
    continue: (agent) => agent.followup(message({ kind: 'retry', rpcId: randomUUID() })),
  })
}
