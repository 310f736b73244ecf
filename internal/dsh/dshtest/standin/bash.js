// The tool bash, with no sandbox. Every call is a job from its start, and one that outlasts its timeout continues in the background.

import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { registerTool } from './common.js'

/** @import { Jobs } from './jobs.js' */

export const inject = ['jobs', 'tools']

const DEFAULT_TIMEOUT_MS = 60_000

/** @param {{ jobs: Jobs }} ctx */
export function apply(ctx) {
  const { jobs } = ctx
  const parameters = { command: 'string', description: 'string', run_in_background: 'boolean', timeoutMs: 'number' }
  registerTool(ctx, 'bash', parameters, async ({ command, run_in_background: inBackground, timeoutMs = DEFAULT_TIMEOUT_MS }, { agent, signal }) => {
    const id = jobs.start({ kind: 'bash', label: command, owner: agent.id, run: ({ append }) => startShell(command, agent.session.header.cwd, append) })
    if (inBackground) return `started background job ${id}`

    const hasEnded = await jobs.wait(id, AbortSignal.any([signal, AbortSignal.timeout(timeoutMs)]))
    if (!hasEnded && !signal.aborted) return `The command is still running, as the background job ${id}.`
    await jobs.stop(id)
    const output = jobs.read(id)
    jobs.remove(id)
    signal.throwIfAborted()
    return output
  })
}

/**
 * @param {string} command
 * @param {string} cwd
 * @param {(text: string) => void} print
 */
function startShell(command, cwd, print) {
  const shell = spawn('bash', ['-c', command], { cwd, detached: true, stdio: ['ignore', 'pipe', 'pipe'] })
  for (const stream of [shell.stdout, shell.stderr]) stream.setEncoding('utf8').on('data', print)
  return {
    done: once(shell, 'close').then(([code]) => ({ status: 'completed', detail: `exit code: ${code}` })),
    cancel() {
      try {
        process.kill(-Number(shell.pid), 'SIGKILL')
      } catch {
        // The process group has just ended by itself.
      }
    },
  }
}
