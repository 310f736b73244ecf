// The tool workflow, whose script starts sub-agents. In the background it is a job, and continues after its turn has ended.
// The script runs with no isolation, and has only agent(prompt), parallel(functions) and args.

import { registerTool } from './common.js'

/** @import { Jobs } from './jobs.js' */
/** @import { SubAgents } from './subagents.js' */

export const inject = ['jobs', 'subagents', 'tools']

const AsyncFunction = /** @type {FunctionConstructor} */ ((async () => {}).constructor)

/** @param {{ jobs: Jobs, subagents: SubAgents }} ctx */
export function apply(ctx) {
  const parameters = { script: 'string', meta: 'object', args: 'object', run_in_background: 'boolean' }
  registerTool(ctx, 'workflow', parameters, ({ script, meta, args, run_in_background: inBackground }, { agent: parent, signal: callSignal }) => {
    /** @param {AbortSignal} signal */
    async function runScript(signal) {
      // A sub-agent that fails gives null, and the script continues.
      const agent = (/** @type {string} */ prompt) => ctx.subagents.run(parent, meta.name, prompt, signal).catch(() => signal.throwIfAborted() ?? null)
      const parallel = (/** @type {(() => unknown)[]} */ tasks) => Promise.all(tasks.map((task) => task()))
      return JSON.stringify((await new AsyncFunction('agent', 'parallel', 'args', script)(agent, parallel, args)) ?? null)
    }
    if (!inBackground) return runScript(callSignal)

    const id = ctx.jobs.start({
      kind: 'workflow',
      label: meta.name,
      owner: parent.id,
      run({ append }) {
        const abort = new AbortController()
        const done = runScript(abort.signal).then(append).then(() => ({ status: 'completed' }), () => ({ status: 'failed' }))
        return { done, cancel: () => abort.abort() }
      },
    })
    return `The workflow runs in the background, as the job ${id}.`
  })
}
