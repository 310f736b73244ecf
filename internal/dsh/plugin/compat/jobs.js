// Background jobs, in the shape of any version of DSH.

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import {} from '@deepseek-ai/dsh-jobs' */

/** @typedef {Pick<Context['jobs'], 'list'>} JobRegistry */

/**
 * Calls back whenever one of a live agent's jobs starts, stops or ends.
 * Later versions have a stream of events for that, and know an owner by its id.
 * @param {Context} ctx
 * @param {(owner: Agent, jobs: JobRegistry) => void} changed
 */
export function watchJobs(ctx, changed) {
  ctx.inject(['jobs'], ({ jobs }) => {
    /** @type {any} */
    const later = jobs
    if (!later.events) return void jobs.onJobsChanged((owner) => owner && changed(owner, jobs))
    /** @type {JobRegistry} */
    const byAgent = { list: (agent) => later.list(agent?.id) }
    later.events.subscribe({ owners: 'all' }, (/** @type {any} */ { type, job }) => {
      const owner = type !== 'progress' && job?.owner && ctx.agents.get(job.owner)
      if (owner) changed(owner, byAgent)
    })
  })
}
