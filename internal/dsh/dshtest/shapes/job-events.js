// By 0.1.7: jobs announce their changes in a stream of events, and an owner is a session's id.

import { showSubgate } from '../shaping.js'

export const inject = ['agents', 'jobs']

export function apply(ctx) {
  const prototype = Object.getPrototypeOf(ctx.jobs)
  const subscribe = (_filter, listener) =>
    ctx.jobs.onJobsChanged((owner) => {
      listener({ type: 'output', owner: owner?.id })
      listener({ type: 'registered', job: { owner: owner?.id } })
    })
  showSubgate(prototype, 'events', () => ({ subscribe }))
  showSubgate(prototype, 'list', () => (id) => ctx.jobs.list(ctx.agents.get(id)))
  showSubgate(prototype, 'onJobsChanged', () => undefined)
}
