// Jobs, and the model's tools for them. A job that ends while nobody waits for it wakes its owner, without limit.

import { once } from 'node:events'
import { boundContextSummary } from '@deepseek-ai/dsh-llm'
import { registerTool, textMessage } from './common.js'

export const inject = ['agents', 'tools']

const DEFAULT_WAIT_MS = 30_000

/**
 * @typedef {object} Job
 * @property {{ id: string, kind: string, label: string, owner: string, status: string, startedAt: number }} view what others see of it
 * @property {() => void} cancel
 * @property {Promise<void>} settled
 * @property {'producer' | 'kill' | 'teardown'} cause why it ends
 * @property {number} waiters
 * @property {string} unread the output that the model hasn't read
 */

export class Jobs {
  /** @type {Map<string, Job>} */
  #jobs = new Map()
  #lastNumber = 0
  /** @type {Set<(event: any) => void>} */
  #listeners = new Set()

  events = {
    /** @type {(filter: unknown, listener: (event: any) => void) => () => void} */
    subscribe: (_filter, listener) => {
      this.#listeners.add(listener)
      return () => void this.#listeners.delete(listener)
    },
  }

  /**
   * Starts a job, and returns its id.
   * @param {{ kind: string, label: string, owner: string, run(job: { append(text: string): void }): { done: Promise<object>, cancel(): void } }} spec
   */
  start({ kind, label, owner, run }) {
    const view = { id: `${kind}-${++this.#lastNumber}`, kind, label, owner, status: 'running', startedAt: Date.now() }
    const { done, cancel } = run({
      append: (text) => {
        job.unread += text
        this.#publish({ type: 'output', id: view.id, owner })
      },
    })
    const settled = done.then((outcome) => {
      Object.assign(view, outcome, { finishedAt: Date.now() }, job.cause !== 'producer' && { status: 'killed' })
      this.#publish({ type: 'settled', job: { ...view }, cause: job.cause, awaited: job.waiters > 0 })
    })
    /** @type {Job} */
    const job = { view, cancel, settled, cause: 'producer', waiters: 0, unread: '' }
    this.#jobs.set(view.id, job)
    this.#publish({ type: 'registered', job: { ...view } })
    return view.id
  }

  /** @param {string} owner */
  list(owner) {
    return [...this.#jobs.values()].filter(({ view }) => view.owner === owner).map(({ view }) => ({ ...view }))
  }

  /**
   * Waits for a job's end, or until the signal aborts, and reports whether the job has ended.
   * @param {string} id
   * @param {AbortSignal} signal
   */
  async wait(id, signal) {
    const job = this.#get(id)
    job.waiters++
    if (!signal.aborted) await Promise.race([job.settled, once(signal, 'abort')])
    job.waiters--
    return 'finishedAt' in job.view
  }

  /** @param {string} id */
  read(id) {
    const job = this.#get(id)
    const { unread, view } = job
    job.unread = ''
    return `${unread}\n[status: ${view.status}]`
  }

  /**
   * Stops a job, and waits for it, so that its owner gets no notice.
   * @param {string} id
   * @param {Job['cause']} cause
   */
  async stop(id, cause = 'kill') {
    const job = this.#get(id)
    if (job.view.status === 'running') {
      job.cause = cause
      job.view.status = 'stopping'
      job.cancel()
      this.#publish({ type: 'stopping', job: { ...job.view } })
    }
    await this.wait(id, new AbortController().signal)
  }

  /** @param {string} id */
  remove(id) {
    const { view } = this.#get(id)
    this.#jobs.delete(id)
    this.#publish({ type: 'removed', job: view })
  }

  /** @param {string} id */
  #get(id) {
    const job = this.#jobs.get(id)
    if (!job) throw new Error(`there is no job ${id}`)
    return job
  }

  /** @param {object} event */
  #publish(event) {
    for (const listener of this.#listeners) listener(event)
  }
}

/** @param {any} ctx */
export function apply(ctx) {
  const jobs = new Jobs()
  ctx.provide('jobs', jobs)

  jobs.events.subscribe({ owners: 'all' }, ({ type, job, awaited }) => {
    const owner = type === 'settled' && !awaited && ctx.agents.get(job.owner)
    if (!owner) return
    const source = { kind: 'tool-jobs', form: 'notice', summary: boundContextSummary(`${job.kind} ${job.label} [status: ${job.status}]`) }
    const notice = textMessage(`background job ${job.id} (${job.kind}: ${job.label}) finished [status: ${job.status}].`, source)
    if (owner.status === 'idle') owner.followup(notice)
    else owner.inject(notice)
  })

  /** @type {(owner: string, cause: Job['cause']) => Promise<unknown>} */
  const stopAll = (owner, cause) => Promise.all(jobs.list(owner).map(({ id }) => jobs.stop(id, cause)))
  ctx.on('agent/created', (/** @type {any} */ { agent }) => void agent.ctx.effect(() => () => stopAll(agent.id, 'teardown')))
  ctx.on('workspace/session-stop', (/** @type {any} */ { sessionId }) => stopAll(sessionId, 'kill'))

  registerTool(ctx, 'job_list', {}, (_, { agent }) => JSON.stringify(jobs.list(agent.id)))
  registerTool(ctx, 'job_kill', { job_id: 'string' }, ({ job_id: id }) => jobs.stop(id).then(() => jobs.read(id)))
  registerTool(ctx, 'job_output', { job_id: 'string', wait: 'boolean', timeout_ms: 'number' }, async (args, { signal }) => {
    if (args.wait) await jobs.wait(args.job_id, AbortSignal.any([signal, AbortSignal.timeout(args.timeout_ms ?? DEFAULT_WAIT_MS)]))
    return jobs.read(args.job_id)
  })
}
