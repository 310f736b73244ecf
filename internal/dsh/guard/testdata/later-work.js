// How later versions of DSH keep reminders, open stored sessions and reach sub-agents.
// By 0.1.7 reminders have a store of their own, which opens their sessions. In late 0.2.2 other tools set them.

import { randomUUID } from 'node:crypto'
import { existsSync, readFileSync, writeFileSync } from 'node:fs'
import { showSubgate } from './dshtest/shaping.js'

export const inject = ['agents', 'agentDefaultModel', 'sessions', 'subagents', 'tools']

export function apply(ctx) {
  const resolveAgent = sessionOpener(ctx)
  ctx.provide('sessionController', { resolveAgent })
  ctx.provide('schedule', reminderStore(ctx, resolveAgent))

  const subagents = Object.getPrototypeOf(ctx.subagents)
  showSubgate(subagents, 'followup', () => undefined)
  showSubgate(subagents, 'sendMessage', () => (sender, id, content, { signal }) =>
    ctx.subagents.followup(sender, id, content, { signal, source: { kind: 'agent-message', senderSessionId: sender.id } }))

  for (const name of ['schedule_edit', 'schedule_run']) {
    const output = { schema: { type: 'object' }, render: () => [{ type: 'text', text: 'it ran' }] }
    ctx.tools.register({ name, description: name, parameters: { type: 'object' }, output, execute: async () => ({}) })
  }
}

function sessionOpener(ctx) {
  const opening = new Map()
  return async (id) => {
    if (!ctx.agents.get(id) && !opening.has(id)) {
      opening.set(id, ctx.agents.resume({ resumeSessionId: id, agentOptions: ctx.agentDefaultModel.currentSelection() }))
    }
    await opening.get(id)
    return { agent: ctx.agents.get(id) }
  }
}

function reminderStore(ctx, resolveAgent) {
  const file = `${process.env.DSH_HOME}/reminders.json`
  let tasks = existsSync(file) ? JSON.parse(readFileSync(file, 'utf8')) : []
  const commit = () => {
    writeFileSync(file, JSON.stringify(tasks))
    ctx.emit('schedule/changed')
  }

  async function deliver(task) {
    const { agent } = await (task.target?.kind === 'new'
      ? ctx.agents.create({ sessionId: `opened-by-${task.id}`, meta: { cwd: process.cwd() }, agentOptions: ctx.agentDefaultModel.currentSelection() })
      : resolveAgent(task.sessionId ?? task.target.sessionId))
    const text = `[SCHEDULE REMINDER]\nschedule_id_json: ${JSON.stringify(task.id)}\nreminder_prompt_json: ${JSON.stringify(task.prompt)}`
    agent.followup({ id: randomUUID(), role: 'user', source: { kind: 'schedule' }, content: [{ type: 'text', text }] })
    await ctx.sessions.flush(agent.session)
    if (task.everySeconds) task.scheduledAt = new Date(Date.now() + task.everySeconds * 1000).toISOString()
    else task.status = 'inactive'
    commit()
  }

  let timer
  async function tick() {
    for (const task of tasks.filter(({ status, scheduledAt }) => status === 'active' && Date.parse(scheduledAt) <= Date.now())) await deliver(task)
    timer = setTimeout(tick, 100)
  }
  ctx.get('loader').await().then(tick)
  ctx.effect(() => () => clearTimeout(timer))

  return {
    catalog: async () => structuredClone(tasks),
    create(sessionId, record) {
      tasks.push({ ...record, id: `schedule-${tasks.length}`, sessionId, status: 'active' })
      commit()
    },
    delete({ id }) {
      tasks = tasks.filter((task) => task.id !== id)
      commit()
    },
  }
}
