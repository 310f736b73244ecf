// The hooks by which the bridge process limits an agent's wake-ups and goals, on any provider.
// Without that process no reminder is set or delivered, and all else goes on.

import { setTimeout as delay } from 'node:timers/promises'
import { log } from './bridge.js'
import { reportLostWakeUp } from './limits-outage.js'
import { GuardedSessions, senderOf } from './limits-sessions.js'
import { messageOf } from './rpc.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { UserMessage } from '@deepseek-ai/dsh-llm' */
/** @import { ToolExecution } from '@deepseek-ai/dsh-tools' */
/** @import { Bridge } from './bridge.js' */

/** How long a turn waits for an answer that it can do without. */
const COURTESY_MS = 5_000

/** The tools that policy.Decide judges. No other call waits for the bridge process. */
const GOVERNED = new Set(['schedule_create', 'schedule_update', 'create_goal', 'update_goal'])

/**
 * @param {Context} ctx
 * @param {Bridge} bridge
 */
export function mountLimits(ctx, bridge) {
  const sessions = new GuardedSessions(ctx, bridge)
  guardCalls(ctx, sessions)
  guardTurns(ctx, sessions)

  /**
   * The last good policy, for a bridge process that starts again while a file has a typo.
   * @type {unknown}
   */
  let kept
  bridge.handle('limits/keepPolicy', (snapshot) => (kept = snapshot))
  bridge.handle('limits/keptPolicy', () => kept)
}

/**
 * @param {Context} ctx
 * @param {GuardedSessions} sessions
 */
function guardCalls(ctx, sessions) {
  /** @type {WeakSet<ToolExecution>} */
  const checked = new WeakSet()

  /**
   * @param {ToolExecution} call
   * @returns {Promise<string>} empty if the call may run
   */
  async function refusalOf(call) {
    if (!GOVERNED.has(call.name) || !call.agent || checked.has(call)) return ''
    checked.add(call)
    try {
      return await sessions.ask(call.agent, 'limits/check', { tool: call.name, args: call.arguments }, call.signal)
    } catch (error) {
      // A goal must stay possible to end, and DSH has a threshold of its own for "blocked".
      if (call.name === 'update_goal') return ''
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
 * @param {Context} ctx
 * @param {GuardedSessions} sessions
 */
function guardTurns(ctx, sessions) {
  /**
   * The agents whose turn the bridge process has been told is ending.
   * @type {WeakSet<Agent>}
   */
  const ending = new WeakSet()

  ctx.on(
    'agent/pre-step',
    async ({ agent, messages }, next) => {
      if (messages.length === 0) return next()
      ending.delete(agent)
      const stopped = await stoppedAmong(ctx, sessions, agent, messages)
      if (stopped.length === messages.length) {
        agent.whenIdle().then(() => startQueuedTurn(agent)).catch(logFailure)
        return { kind: 'reject' }
      }
      const step = await next()
      if (step.kind === 'reject' || stopped.length === 0) return step
      return { ...step, messages: step.messages.filter(({ id }) => !stopped.some((message) => message.id === id)) }
    },
    { prepend: true },
  )

  // DSH waits for this hook, so no reminder fires before the removal. A turn that fails or is stopped skips it.
  ctx.on('agent/turn-stopping', ({ agent }) => {
    ending.add(agent)
    return briefly(sessions.ask(agent, 'limits/endTurn'))
  })
  ctx.on('session/event', (session, { type }) => {
    const agent = type === 'turn/end' && ctx.agents.get(session.id)
    if (agent && !ending.delete(agent)) sessions.ask(agent, 'limits/endTurn').catch(logFailure)
  })
}

/**
 * Returns the messages that must not reach the model.
 * @param {Context} ctx
 * @param {GuardedSessions} sessions
 * @param {Agent} agent
 * @param {UserMessage[]} messages
 * @returns {Promise<UserMessage[]>}
 */
async function stoppedAmong(ctx, sessions, agent, messages) {
  const wakeUps = messages.filter(isWakeUp)
  /** @type {Promise<number[]>} */
  const answer = sessions.ask(agent, 'limits/admit', {
    messages: messages.map((message) => ({ source: senderOf(message), text: isWakeUp(message) ? textOf(message) : '' })),
  })
  if (wakeUps.length === 0) return briefly(answer).then(() => [])
  try {
    const stopped = await answer
    return messages.filter((_, index) => stopped.includes(index))
  } catch (error) {
    for (const wakeUp of wakeUps) await reportLostWakeUp(ctx.fiber.config, agent.id, textOf(wakeUp), messageOf(error))
    return wakeUps
  }
}

/**
 * DSH goes idle after a rejected step, even if a human's message came in meanwhile.
 * Sending the last such message again wakes it, and keeps their order.
 * @param {Agent} agent
 */
function startQueuedTurn(agent) {
  if (agent.status !== 'idle') return
  const queued = agent.inbox.nextTurn.at(-1)
  const steered = agent.inbox.nextStep.findLast(({ source }) => source.kind !== 'plugin')
  if (queued && agent.inbox.remove(queued.id)) agent.followup(queued)
  else if (steered && agent.inbox.remove(steered.id)) agent.steer(steered)
}

/**
 * Waits for an answer, but not so long that a stuck bridge process blocks a human's turn.
 * @param {Promise<unknown>} answer
 */
async function briefly(answer) {
  await Promise.race([answer.catch(logFailure), delay(COURTESY_MS, undefined, { ref: false })])
}

/** @param {unknown} error */
function logFailure(error) {
  log(`the limits missed a step of this turn: ${messageOf(error)}`)
}

/**
 * As policy.Sender.IsScheduler, which is out of reach when it matters most.
 * @param {UserMessage} message
 */
function isWakeUp(message) {
  const { kind, plugin } = senderOf(message)
  return (plugin ?? kind) === 'schedule'
}

/** @param {UserMessage} message */
function textOf({ content }) {
  return content.map((block) => (block.type === 'text' ? block.text : '')).join('\n')
}
