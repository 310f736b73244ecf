// The hooks by which the bridge process holds unattended turns, on any provider.

import { setTimeout as delay } from 'node:timers/promises'
import { log } from './bridge.js'
import { ourMessage, senderName, serviceFor } from './compat/work.js'
import { failureOf } from './limits-events.js'
import { reportOutage } from './limits-outage.js'
import { terms } from './limits-terms.js'
import { addNote, sendAgain } from './limits-work.js'
import { messageOf } from './rpc.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { UserMessage } from '@deepseek-ai/dsh-llm' */
/** @import { Bridge } from './bridge.js' */
/** @import { Admission } from './contract/limits.js' */
/** @import { FollowedSessions } from './limits-sessions.js' */

/** How long a step waits for an admission that it can do without. */
const COURTESY_MS = 5_000
/** How often a question that takes long is asked anew of a bridge process that dies, and after what pause. */
const ASKINGS = 5
const ASK_AGAIN_MS = 1_000
/** How long a waiting turn gives DSH, once the plugin stops, to end it as one that was cut. */
const TEARDOWN_MS = 2_000

/**
 * @param {Context} ctx
 * @param {Bridge} bridge
 * @param {FollowedSessions} sessions
 */
export function guardTurns(ctx, bridge, sessions) {
  const stopping = new AbortController()
  ctx.effect(() => () => stopping.abort(new Error('the plugin has stopped')))

  /**
   * Asks a question whose answer may take as long as a hold lasts.
   * @template {'limits/admit' | 'limits/respond'} M
   * @param {M} method
   * @param {Agent} agent
   * @param {AbortSignal} turn
   * @returns {Promise<import('./contract/methods.js').Result<M>>}
   */
  async function askPatiently(method, agent, turn) {
    const signal = AbortSignal.any([turn, stopping.signal])
    for (let asked = 1; ; asked++) {
      /** @type {any} */
      const connection = await bridge.connect()
      try {
        return await connection.call(method, { session: agent.id }, { signal })
      } catch (error) {
        if (asked === ASKINGS || !(signal.aborted || connection.closed.aborted)) throw error
        await delay(stopping.signal.aborted ? TEARDOWN_MS : ASK_AGAIN_MS, undefined, { signal: turn })
      }
    }
  }

  /**
   * Without the bridge process, an agent can't keep itself going. Such work stays in the log, and all else goes on.
   * @param {Agent} agent
   * @param {UserMessage[]} messages
   * @param {boolean} isFirstStep
   * @param {AbortSignal} signal
   * @returns {Promise<Admission>}
   */
  async function admit(agent, messages, isFirstStep, signal) {
    const senders = messages.map(senderName)
    const isLooping = isFirstStep && terms.looping.includes(senders.at(-1) ?? '') && !senders.includes('user')
    try {
      if (isLooping || agent.session.header.origin === 'subagent') return await askPatiently('limits/admit', agent, signal)
      const late = delay(COURTESY_MS, {}, { ref: false })
      return await Promise.race([bridge.call('limits/admit', { session: agent.id }, { signal }), late])
    } catch (error) {
      signal.throwIfAborted()
      const text = `the limits can't be checked: ${messageOf(error)}`
      if (isLooping && !stopping.signal.aborted) reportOutage(ctx.fiber.config, `Unattended work is held, as ${text}`)
      else log(text)
      return { refused: isLooping }
    }
  }

  ctx.on(
    'agent/pre-step',
    async ({ agent, messages, step, signal }, next) => {
      if (messages.length === 0) return next()
      const { refused, notes = [], withheld = [], note } = await admit(agent, messages, step === 1, signal)
      if (refused) {
        // DSH would take the refusal of a round for a human's pause.
        const isRound = (/** @type {UserMessage} */ message) => senderName(message) === 'goal'
        if ([...messages, ...agent.inbox.nextTurn].some(isRound)) serviceFor(ctx, agent, 'goals')?.disarm(agent)
        for (const message of messages.filter(({ id }) => notes.includes(id))) agent.inject(message)
        return { kind: 'reject' }
      }
      const decision = await next()
      if (decision.kind === 'reject' || (withheld.length === 0 && !note)) return decision
      const admitted = decision.messages.filter(({ id }) => !withheld.includes(id))
      return { ...decision, messages: note ? [ourMessage(agent.session, note), ...admitted] : admitted }
    },
    { prepend: true },
  )

  ctx.on(
    'agent/request-error',
    async ({ agent, failure, signal }, next) => {
      sessions.add(agent, { type: 'failed', time: Date.now(), failure: failureOf(failure) })
      const response = await askPatiently('limits/respond', agent, signal).catch(() => undefined)
      if (signal.aborted || response?.action === 'end') return undefined
      if (response?.action !== 'retry') return next()
      if (response.note) addNote(agent.session, response.note)
      return { kind: 'retry' }
    },
    { prepend: true },
  )

  ctx.on('agent/status', ({ agent, status }) => {
    if (status !== 'idle' || agent.session.header.origin === 'subagent') return
    if (['blocked', 'error'].includes(sessions.lastEnding(agent) ?? '')) agent.whenIdle().then(() => startQueuedTurn(agent)).catch(logStranded)
  })
}

/**
 * DSH goes idle after a turn that is refused or fails, even if a human's message came in meanwhile.
 * Sending the last such message again wakes it, and keeps their order.
 * @param {Agent} agent
 */
function startQueuedTurn(agent) {
  const queued = agent.inbox.nextTurn.findLast((message) => senderName(message) !== 'goal')
  const stranded = queued ?? agent.inbox.nextStep.findLast((message) => senderName(message) === 'user')
  if (stranded && agent.status === 'idle') sendAgain(agent, stranded)
}

/** @param {unknown} error */
function logStranded(error) {
  log(`a queued message could not be given its turn: ${messageOf(error)}`)
}
