// What the bridge process asks of DSH to go on with held work.

import { eventsOf, readStored } from './compat/sessions.js'
import { ourMessage, revive, senderName, sendToSubAgent, serviceFor, takesNotes } from './compat/work.js'
import { describeSession } from './session.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { UserMessage } from '@deepseek-ai/dsh-llm' */
/** @import { SessionEvent, SessionId } from '@deepseek-ai/dsh-session' */
/** @import { Bridge } from './bridge.js' */
/** @import { Delivery, Note } from './contract/limits.js' */
/** @import { FollowedSessions } from './limits-sessions.js' */

/**
 * @param {Context} ctx
 * @param {Bridge} bridge
 * @param {FollowedSessions} sessions
 */
export function serveWork(ctx, bridge, sessions) {
  bridge.handle('limits/revive', ({ session }) => revive(ctx, session))
  bridge.handle('limits/describe', ({ session }) => describeSession(ctx, liveAgent(ctx, session).session))
  bridge.handle('limits/compact', async ({ session }, signal) => {
    const agent = liveAgent(ctx, session)
    await serviceFor(ctx, agent, 'compaction').compactNow(agent, signal)
  })
  bridge.handle('limits/note', (placed) => {
    const session = sessions.unmovedAgent(placed)?.session
    if (session) addNote(session, placed.note)
    return Boolean(session)
  })
  bridge.handle('limits/deliver', (delivery, signal) => {
    if (delivery.parent) return deliverToSubAgent(ctx, liveAgent(ctx, delivery.parent), delivery, signal)
    const agent = sessions.unmovedAgent(delivery)
    if (agent?.status !== 'idle') return false
    deliver(ctx, agent, delivery)
    return true
  })
}

/**
 * @param {Context} ctx
 * @param {Agent} agent
 * @param {Delivery} delivery
 */
function deliver(ctx, agent, { messages = [], note, resumeGoal }) {
  for (const id of messages) sendAgain(agent, findMessage(eventsOf(agent.session), id))
  if (resumeGoal) {
    const goals = serviceFor(ctx, agent, 'goals')
    const { id, revision, activation } = goals.get(agent)
    if (activation === 'armed') return
    goals.resume(agent, { id, revision })
    if (note) addNote(agent.session, note)
  } else if (note) {
    // One from before a crash may still be queued.
    for (const queued of agent.inbox.nextTurn.filter((message) => senderName(message) === 'subgate')) agent.inbox.remove(queued.id)
    agent.followup(ourMessage(agent.session, note))
  }
}

/**
 * Adds a note to the history, if that has begun. It starts no turn.
 * @param {Agent['session']} session
 * @param {Note} note
 */
export function addNote(session, note) {
  if (takesNotes(session)) session.append('user/message', ourMessage(session, note), { surfaceOp: 'append' })
}

/**
 * A stored sub-agent takes only a new message, so ours carries any that it never got.
 * @param {Context} ctx
 * @param {Agent} parent
 * @param {Delivery} delivery
 * @param {AbortSignal} signal
 */
async function deliverToSubAgent(ctx, parent, { session, messages = [], note }, signal) {
  const { events } = await readStored(ctx, session)
  if (!note || ctx.agents.get(session)) return false
  const { source, content } = ourMessage(parent.session, note)
  await sendToSubAgent(ctx, parent, session, { source, content: [...content, ...messages.flatMap((id) => findMessage(events, id).content)] }, signal)
  return true
}

/**
 * Puts a message last in the inbox, which wakes an idle agent.
 * @param {Agent} agent
 * @param {UserMessage} message
 */
export function sendAgain(agent, message) {
  agent.inbox.remove(message.id)
  agent.followup(message)
}

/**
 * Finds a message that was once put in the inbox.
 * @param {readonly SessionEvent[]} events
 * @param {string} id
 * @returns {UserMessage}
 */
function findMessage(events, id) {
  for (const event of events.toReversed()) {
    const message = event.type === 'agent/inbox/spliced' && event.data.inserted.find((inserted) => inserted.id === id)
    if (message) return message
  }
  throw new Error(`the session's log has no message ${id}`)
}

/**
 * @param {Context} ctx
 * @param {SessionId} id
 */
function liveAgent(ctx, id) {
  const agent = ctx.agents.get(id)
  if (!agent) throw new Error('the session is closed')
  return agent
}
