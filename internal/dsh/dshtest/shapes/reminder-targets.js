// In late 0.2.2: a reminder has a target in place of a session, the store lists its reminders by the page, and other tools set them.
// A reminder that a test creates for the session "new" has a new session as its target, which gets the ID "opened-by-reminder".

import { showSubgate } from '../shaping.js'

export const inject = ['agentDefaultModel', 'agents', 'schedule', 'sessionController', 'tools']

/** @param {any} ctx */
export function apply(ctx) {
  const { schedule, sessionController: controller } = ctx

  /** @param {any} task */
  const withTarget = ({ sessionId, ...task }) => ({ ...task, target: sessionId === 'new' ? { kind: 'new' } : { kind: 'session', sessionId } })
  const catalog = schedule.catalog.bind(schedule)
  showSubgate(schedule, 'catalog', () => undefined)
  // Each page has one reminder, so that a reader must ask for the next.
  showSubgate(schedule, 'list', () => async (/** @type {{ offset: number }} */ { offset }) => {
    const tasks = await catalog()
    return { items: tasks.slice(offset, offset + 1).map(withTarget), total: tasks.length }
  })

  const { resolveAgent } = controller
  const opening = { sessionId: 'opened-by-reminder', meta: { cwd: process.cwd() }, agentOptions: ctx.agentDefaultModel.currentSelection() }
  controller.resolveAgent = (/** @type {string} */ id) => (id === 'new' ? ctx.agents.create(opening) : resolveAgent(id))

  for (const name of ['schedule_edit', 'schedule_run']) {
    const output = { schema: { type: 'object' }, render: () => [{ type: 'text', text: 'it ran' }] }
    ctx.tools.register({ name, description: name, parameters: { type: 'object' }, output, execute: async () => ({}) })
  }
}
