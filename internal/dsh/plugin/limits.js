// The hooks by which the bridge process limits an agent's wake-ups and goals, on any provider.
// Without that process no reminder is set or delivered, and a person's turn continues.

import { log } from './bridge.js'
import { retryFailedWrites } from './limits-flush.js'
import { followJobs } from './limits-jobs.js'
import { FollowedSessions } from './limits-sessions.js'
import { serveStartup } from './limits-startup.js'
import { terms } from './limits-terms.js'
import { holdTurns } from './limits-turns.js'
import { serveWork } from './limits-work.js'
import { messageOf } from './rpc.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { ToolExecution } from '@deepseek-ai/dsh-tools' */
/** @import { Bridge } from './bridge.js' */

/**
 * @param {Context} ctx
 * @param {Bridge} bridge
 */
export function mountLimits(ctx, bridge) {
  const sessions = new FollowedSessions(ctx, bridge)
  serveStartup(ctx, bridge, sessions, followJobs(ctx, bridge))
  checkCalls(ctx, bridge)
  holdTurns(ctx, bridge, sessions)
  serveWork(ctx, bridge, sessions)
  retryFailedWrites(ctx)
}

/**
 * @param {Context} ctx
 * @param {Bridge} bridge
 */
function checkCalls(ctx, bridge) {
  /** @type {WeakSet<ToolExecution>} */
  const checked = new WeakSet()

  /**
   * @param {ToolExecution} call
   * @returns {Promise<string>} empty if the call may run
   */
  async function refusalOf(call) {
    if (!isLimited(call.name) || !call.agent || checked.has(call)) return ''
    checked.add(call)
    try {
      return await bridge.call('limits/check', { session: call.agent.id, tool: call.name, args: call.arguments ?? null }, { signal: call.signal })
    } catch (error) {
      if (terms.unchecked.includes(call.name)) return ''
      log(`${call.name} was refused, as the limits can't be checked: ${messageOf(error)}`)
      return `Refused, because the host's limits can't be checked now: ${messageOf(error)}`
    }
  }

  // First in line, so that no one is asked to approve a call that would be refused.
  ctx.on(
    'tools/pre-execute',
    async (call, next) => {
      const reason = await refusalOf(call)
      return reason ? { kind: 'deny', reason } : next()
    },
    { prepend: true },
  )
  // A policy that got in line before ours may settle a call without passing it on.
  ctx.on('tools/execute', async (call, next) => {
    const reason = await refusalOf(call)
    if (reason) throw new Error(reason)
    return next()
  })
}

/**
 * No other tool's call waits for the bridge process.
 * @param {string} tool
 */
function isLimited(tool) {
  return terms.tools.includes(tool) || (tool.startsWith(terms.toolPrefix) && !terms.harmless.includes(tool))
}
