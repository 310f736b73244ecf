// Tells the bridge process which background jobs run, so that the model can be told of those that end with DSH.

import { setImmediate as nextTask } from 'node:timers/promises'
import { watchJobs } from './compat/jobs.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { Bridge } from './bridge.js' */
/** @import { JobRegistry } from './compat/jobs.js' */
/** @import { Job, JobList } from './contract/limits.js' */

/** DSH kills its jobs as it shuts down, so a killed job counts as running until it is clear that DSH is still running. */
const KILLED_JOB_MS = 10_000
/** How long a tool's result waits for the bridge process to save the list. */
const SAVE_TIMEOUT_MS = 2_000
const MAX_LABEL_LENGTH = 200

/**
 * @typedef {object} Owner
 * @property {number} calls the number of its tool calls that are running
 * @property {Job[]} jobs those that count
 * @property {Promise<void>} updated settles when the updates so far have ended
 * @property {JobRegistry} [registry] set once it has had a job
 */

/**
 * @param {Context} ctx
 * @param {Bridge} bridge
 * @returns {() => JobList[]} lists the jobs of every live session
 */
export function followJobs(ctx, bridge) {
  /** @type {WeakMap<Agent, Owner>} */
  const owners = new WeakMap()

  /** @param {Agent} agent */
  function ownerOf(agent) {
    const owner = owners.get(agent) ?? { calls: 0, jobs: [], updated: Promise.resolve() }
    owners.set(agent, owner)
    return owner
  }

  /** @param {Agent} agent */
  function update(agent) {
    const owner = ownerOf(agent)
    const later = () => void setTimeout(() => update(agent), KILLED_JOB_MS).unref()
    const send = async () => {
      await nextTask() // DSH queues a job's notice after it has announced the change.
      if (ctx.agents.get(agent.id) !== agent) return
      const jobs = (owner.registry?.list(agent) ?? []).flatMap(({ id, label, status, finishedAt }) => {
        const known = owner.jobs.find((job) => job.id === id)
        if (finishedAt && !(known && status === 'killed' && Date.now() - finishedAt < KILLED_JOB_MS)) return []
        if (finishedAt) later()
        // In later versions every command is a job from its start. One counts once it has outlived its call.
        return known ?? (owner.calls > 0 ? [] : { id, label: label.slice(0, MAX_LABEL_LENGTH).toWellFormed(), since: new Date().toJSON() })
      })
      const hasAnyEnded = owner.jobs.some((job) => !jobs.includes(job))
      if (!hasAnyEnded && jobs.length === owner.jobs.length) return
      // A job is not forgotten until its notice is on disk.
      if (hasAnyEnded) await ctx.get('sessions')?.flush(agent.session)
      owner.jobs = jobs
      await bridge.call('limits/jobs', { session: agent.id, jobs }, { signal: AbortSignal.timeout(SAVE_TIMEOUT_MS) })
    }
    return (owner.updated = owner.updated.then(send).catch(later))
  }

  watchJobs(ctx, (agent, registry) => {
    ownerOf(agent).registry = registry
    update(agent)
  })
  ctx.on('tools/execute', async ({ agent }, next) => {
    if (!agent) return next()
    const owner = ownerOf(agent)
    owner.calls++
    try {
      return await next()
    } finally {
      if (--owner.calls === 0 && owner.registry) await update(agent)
      // A sub-agent is stored before its parent's log says that it has started, or a crash would lose it without a trace.
      const children = ctx.agents.list().filter(({ session: { header } }) => header.origin === 'subagent' && header.parentSession === agent.id)
      await Promise.allSettled(children.map(({ session }) => ctx.get('sessions')?.flush(session)))
    }
  })
  return () => ctx.agents.list().map((agent) => ({ session: agent.id, jobs: ownerOf(agent).jobs }))
}
