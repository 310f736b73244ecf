// The hooks by which the bridge process holds turns, on any provider.

import { setTimeout as delay } from 'node:timers/promises'
import { log } from './bridge.js'
import { ourMessage, senderName, serviceFor, wake } from './compat/work.js'
import { condenseMessage, endingOf, failureOf } from './limits-events.js'
import { reportOutage } from './limits-outage.js'
import { terms } from './limits-terms.js'
import { addNote } from './limits-work.js'
import { OLD_PROVIDER, PROVIDER } from './provider.js'
import { messageOf } from './rpc.js'
import { describeSession } from './session.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { UserMessage } from '@deepseek-ai/dsh-llm' */
/** @import { Bridge } from './bridge.js' */
/** @import { Admission, Step } from './contract/limits.js' */
/** @import { Params, Result } from './contract/methods.js' */
/** @import { FollowedSessions } from './limits-sessions.js' */

/** How long a step that can't be refused waits for its admission. */
const COURTESY_MS = 5_000
/** How often a question that takes long is asked again of a bridge process that dies, and after what delay. */
const MAX_ATTEMPTS = 5
const RETRY_MS = 1_000
/** How long a waiting turn gives DSH, once the plugin stops, to end it as one that was interrupted. */
const TEARDOWN_MS = 2_000

/**
 * @param {Context} ctx
 * @param {Bridge} bridge
 * @param {FollowedSessions} sessions
 */
export function holdTurns(ctx, bridge, sessions) {
  const stopping = new AbortController()
  ctx.effect(() => () => stopping.abort(new Error('the plugin has stopped')))

  /**
   * Asks a question whose answer may take as long as a hold lasts.
   * @template {'limits/admit' | 'limits/respond'} M
   * @param {M} method
   * @param {Params<M>} params
   * @param {AbortSignal} turn
   * @returns {Promise<Result<M>>}
   */
  async function askAndWait(method, params, turn) {
    const signal = AbortSignal.any([turn, stopping.signal])
    for (let attempt = 1; ; attempt++) {
      /** @type {any} */
      const connection = await bridge.connect()
      const askedAt = Date.now()
      try {
        return await connection.call(method, params, { signal })
      } catch (error) {
        if (Date.now() - askedAt > COURTESY_MS) attempt = 1 // Only a process that keeps dying at once is given up on.
        if (attempt === MAX_ATTEMPTS || !(signal.aborted || connection.closed.aborted)) throw error
        await delay(stopping.signal.aborted ? TEARDOWN_MS : RETRY_MS, undefined, { signal: turn })
      }
    }
  }

  /**
   * @param {Agent} agent
   * @param {UserMessage[]} messages
   * @returns {Promise<Step>}
   */
  async function describeStep(agent, messages) {
    const { session, options } = agent
    const about = session.header.origin === 'subagent' ? undefined : await describeSession(ctx, session).catch(() => undefined)
    const usesGateway = [PROVIDER, OLD_PROVIDER].includes(session.requestHeader()?.config.provider ?? options.provider ?? '')
    return { ...sessions.positionOf(agent), messages: messages.map(condenseMessage), about, usesGateway }
  }

  /**
   * A person's message is never refused, whatever the bridge process says or fails to say.
   * Without that process an agent can't keep itself going: such work stays in the log, and all other work goes ahead.
   * @param {Agent} agent
   * @param {UserMessage[]} messages
   * @param {boolean} isFirstStep
   * @param {AbortSignal} signal
   * @returns {Promise<Admission>}
   */
  async function admit(agent, messages, isFirstStep, signal) {
    const senders = messages.map(senderName)
    const mayBeHeld = isFirstStep && (agent.session.header.origin === 'subagent' || !senders.includes('user'))
    try {
      if (mayBeHeld) return await askAndWait('limits/admit', await describeStep(agent, messages), signal)
      const asked = describeStep(agent, messages).then((step) => bridge.call('limits/admit', step, { signal }))
      return { ...(await Promise.race([asked, delay(COURTESY_MS, {}, { ref: false })])), refused: false }
    } catch (error) {
      signal.throwIfAborted()
      const isLooping = mayBeHeld && terms.looping.includes(senders.at(-1) ?? '')
      const text = `the limits can't be checked: ${messageOf(error)}`
      if (isLooping && !stopping.signal.aborted) reportOutage(ctx.fiber.config, `Unattended work is held, as ${text}`)
      else log(text)
      return { refused: isLooping }
    }
  }

  ctx.on(
    'agent/pre-step',
    async ({ agent, messages, step, signal }, next) => {
      // Node's fetch adds a stack to the reason for an abort. DSH then can't log the turn's end, and a Stop would leave no trace.
      if (step === 1) signal.addEventListener('abort', () => Object.freeze(signal.reason))
      if (messages.length === 0) return next()
      const { refused, restored = [], withheld = [], note } = await admit(agent, messages, step === 1, signal)
      if (refused) {
        for (const message of messages.filter(({ id }) => restored.includes(String(id)))) agent.inject(message)
        return { kind: 'reject' }
      }
      const decision = await next()
      if (decision.kind === 'reject' || decision.messages.length === 0 || (withheld.length === 0 && !note)) return decision
      const admitted = decision.messages.filter(({ id }) => !withheld.includes(String(id)))
      return { ...decision, messages: note ? [ourMessage(agent.session, note), ...admitted] : admitted }
    },
    { prepend: true },
  )

  ctx.on(
    'agent/request-error',
    async ({ agent, failure, signal }, next) => {
      sessions.send(agent, [{ type: 'failed', time: Date.now(), failure: failureOf(failure) }])
      const response = await askAndWait('limits/respond', sessions.positionOf(agent), signal).catch(() => undefined)
      if (signal.aborted) return undefined
      if (!response?.retry) return next()
      if (response.note) addNote(agent.session, response.note)
      return { kind: 'retry' }
    },
    { prepend: true },
  )

  tidyAfterTurns(ctx)
}

/**
 * Repairs two things that DSH gets wrong after a turn that doesn't complete. Neither needs the bridge process.
 * @param {Context} ctx
 */
function tidyAfterTurns(ctx) {
  /**
   * Has each open turn that has claimed a message, with the ID of a goal's round that has not entered the history.
   * @type {WeakMap<Agent['session'], { agent: Agent, round?: string }>}
   */
  const turns = new WeakMap()
  ctx.on('agent/inbox/claimed', ({ agent, message }) => {
    turns.set(agent.session, { agent, round: senderName(message) === 'goal' ? message.id : turns.get(agent.session)?.round })
  })
  ctx.on('session/event', (session, event) => {
    const turn = turns.get(session)
    if (event.type === 'user/message' && turn && event.data.id === turn.round) turn.round = undefined
    if (event.type !== 'turn/end' || !turn) return
    turns.delete(session)
    const [{ agent }, ending] = [turn, endingOf(event.data.reason)]
    // DSH would take a round that was refused for a person's pause, and would follow a later refusal with the next round at once.
    if (['blocked', 'yielded'].includes(ending) || (ending === 'completed' && turn.round)) serviceFor(ctx, agent, 'goals')?.disarm(agent)
    // DSH goes idle, even if a person's message has come in meanwhile.
    if (['blocked', 'yielded', 'error'].includes(ending) && session.header.origin !== 'subagent') {
      agent.whenIdle().then(() => hasTurnToStart(agent) && wake(agent)).catch((error) => log(`a queued message could not be given its turn: ${messageOf(error)}`))
    }
  })
}

/** @param {Agent} agent */
function hasTurnToStart({ inbox }) {
  return inbox.nextTurn.some((message) => senderName(message) !== 'goal') || inbox.nextStep.some((message) => senderName(message) === 'user')
}
