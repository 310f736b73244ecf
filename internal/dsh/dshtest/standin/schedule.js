// Reminders. They are kept in one store for the whole home, which opens a session when one of its reminders falls due.
// Of DSH's rules, only after_seconds, at and every_seconds are here, and a title is optional, so that one call suits both versions.

import { randomUUID } from 'node:crypto'
import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs'
import { registerTool, textMessage } from './common.js'

export const inject = ['agents', 'sessionController', 'sessions', 'tools']

const MAX_TIMER_MS = 2 ** 31 - 1

/**
 * @typedef {object} Task
 * @property {string} id
 * @property {string} sessionId
 * @property {'active' | 'inactive'} status
 * @property {string} prompt
 * @property {string} scheduledAt
 * @property {number} [everySeconds]
 */

/** @param {any} ctx */
export function apply(ctx) {
  const schedule = new Schedule(ctx)
  ctx.provide('schedule', schedule)
  ctx.effect(() => schedule.start())

  ctx.on('workspace/session-stop', async (/** @type {any} */ { sessionId }) => {
    for (const { id } of await schedule.list({ sessionId })) await schedule.delete({ id })
  })
  ctx.on('agent/created', (/** @type {any} */ { agent }) => {
    if (!ctx.agents.roots().includes(agent)) return
    const parameters = { prompt: 'string', title: 'string', after_seconds: 'number', at: 'string', every_seconds: 'number' }
    registerTool(agent.ctx, 'schedule_create', parameters, async (request) => JSON.stringify(await schedule.create(agent.id, request)))
    registerTool(agent.ctx, 'schedule_list', {}, async () => JSON.stringify(await schedule.list({ sessionId: agent.id })))
    registerTool(agent.ctx, 'schedule_delete', { id: 'string' }, async (request) => JSON.stringify(await schedule.delete(request)))
  })
}

class Schedule {
  #ctx
  #file = `${process.env.DSH_HOME}/reminders.json`
  /** @type {Task[]} */
  #tasks = existsSync(this.#file) ? JSON.parse(readFileSync(this.#file, 'utf8')) : []
  /** @type {NodeJS.Timeout | undefined} */
  #timer
  /** Settles when the deliveries that were asked for have ended. */
  #deliveries = Promise.resolve()
  #isStopped = false
  /** DSH declares this field private. Its method tries every reminder that is due. */
  runtime = { requestDrive: () => this.#deliverSoon() }

  /** @param {any} ctx */
  constructor(ctx) {
    this.#ctx = ctx
  }

  /** Returns the function that stops the deliveries. */
  start() {
    // DSH doesn't wait for the other plugins. This does, so that a test's first reminder finds its model.
    this.#deliveries = this.#ctx.get('loader').await().catch(() => {})
    this.#deliverSoon()
    return () => {
      this.#isStopped = true
      clearTimeout(this.#timer)
    }
  }

  async catalog() {
    return structuredClone(this.#tasks)
  }

  /** @param {{ sessionId: string }} request */
  async list({ sessionId }) {
    return this.#tasks.filter((task) => task.sessionId === sessionId && task.status === 'active')
  }

  /**
   * Unlike DSH, it takes an interval together with the first time, by which a test spares itself the first interval.
   * @param {string} sessionId
   * @param {any} request
   */
  async create(sessionId, { prompt, title = prompt, at, after_seconds: afterSeconds, every_seconds: everySeconds }) {
    const scheduledAt = new Date(at ?? Date.now() + (afterSeconds ?? everySeconds) * 1000).toISOString()
    const kind = everySeconds ? 'every' : at ? 'at' : 'after'
    const record = { id: `schedule-${randomUUID()}`, kind, title, prompt, scheduledAt, everySeconds }
    this.#save([...this.#tasks, { ...record, sessionId, status: 'active' }])
    this.#deliverSoon()
    return record
  }

  /** @param {{ id: string }} request */
  async delete({ id }) {
    const deleted = this.#tasks.some((task) => task.id === id)
    this.#save(this.#tasks.filter((task) => task.id !== id))
    this.#deliverSoon()
    return { id, deleted }
  }

  /** @param {Task[]} tasks */
  #save(tasks) {
    writeFileSync(`${this.#file}.new`, JSON.stringify(tasks))
    renameSync(`${this.#file}.new`, this.#file)
    this.#tasks = tasks
    this.#ctx.emit('schedule/changed')
  }

  #deliverSoon() {
    this.#deliveries = this.#deliveries.then(() => (this.#isStopped ? undefined : this.#ctx.agents.withoutInitiator(() => this.#deliverDue())))
  }

  /** A delivery that fails gets no timer. It is tried again when any reminder changes or falls due, or when DSH restarts. */
  async #deliverDue() {
    clearTimeout(this.#timer)
    const now = Date.now()
    const due = this.#tasks.filter(({ status, scheduledAt }) => status === 'active' && Date.parse(scheduledAt) <= now)
    // A session's recurring reminders share one message.
    for (const batch of Map.groupBy(due, (task) => (task.everySeconds ? task.sessionId : task)).values()) {
      await this.#deliver(batch).catch((error) => console.error(`schedule: a reminder was not delivered: ${error.message}`))
    }
    const times = this.#tasks.filter((task) => task.status === 'active' && !due.includes(task)).map(({ scheduledAt }) => Date.parse(scheduledAt))
    this.#timer = setTimeout(() => this.#deliverSoon(), Math.max(0, Math.min(Math.min(...times) - Date.now(), MAX_TIMER_MS))).unref()
  }

  /**
   * The message is stored before the tasks are, so a crash between the two delivers it twice.
   * @param {Task[]} batch
   */
  async #deliver(batch) {
    const { agent, error } = await this.#ctx.sessionController.resolveAgent(batch[0].sessionId)
    if (error) throw error
    agent.followup(textMessage(framing(batch), { kind: 'schedule' }))
    await this.#ctx.sessions.flush(agent.session)
    this.#save(this.#tasks.map((task) => (batch.includes(task) ? afterDelivery(task) : task)))
  }
}

/**
 * @param {Task} task
 * @returns {Task}
 */
function afterDelivery(task) {
  if (!task.everySeconds) return { ...task, status: 'inactive' }
  const [now, interval] = [Date.now(), task.everySeconds * 1000]
  return { ...task, scheduledAt: new Date(now + interval - ((now - Date.parse(task.scheduledAt)) % interval)).toISOString() }
}

/**
 * Returns a wake-up's text, with the fields that DSH puts in it.
 * @param {Task[]} batch
 */
function framing(batch) {
  const [{ id, scheduledAt, prompt, everySeconds }] = batch
  if (!everySeconds) return `[SCHEDULE REMINDER]\nschedule_id_json: "${id}"\noccurrence_at: ${scheduledAt}\nreminder_prompt_json: ${JSON.stringify(prompt)}`
  const reminders = batch.map((task) => ({ schedule_id: task.id, occurrence_at: task.scheduledAt, reminder_prompt: task.prompt }))
  return `[SCHEDULE REMINDER BATCH]\nreminders_json: ${JSON.stringify(reminders)}`
}
