// Carries out the requests of the bridge process. reconcile.Verb describes each.

import { eventsOf, readStored } from './compat/sessions.js'
import { fireReminders, ourMessage, reopen, senderName, sendToSubAgent, serviceFor, takesNotes, wake } from './compat/work.js'
import { YIELD_REASON } from './limits-events.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { UserMessage } from '@deepseek-ai/dsh-llm' */
/** @import { SessionEvent } from '@deepseek-ai/dsh-session' */
/** @import { Bridge } from './bridge.js' */
/** @import { Note, Request } from './contract/limits.js' */
/** @import { FollowedSessions } from './limits-sessions.js' */

/**
 * @param {Context} ctx
 * @param {Bridge} bridge
 * @param {FollowedSessions} sessions
 */
export function serveWork(ctx, bridge, sessions) {
  bridge.handle('limits/request', async (request, signal) => {
    switch (request.verb) {
      case 'reload':
        sessions.resend(request.session)
        await bridge.connect() // The log is sent after the same wait, and so goes ahead of the result.
        return true
      case 'reopen':
        await reopen(ctx, request.session)
        return true
      case 'promptSubAgent':
        return promptSubAgent(ctx, request, signal)
      default: {
        const agent = sessions.agentAt(request)
        return agent ? change(ctx, agent, request, signal) : false
      }
    }
  })
}

/**
 * Carries out a request about a live session, and reports false if DSH isn't ready for it.
 * @param {Context} ctx
 * @param {Agent} agent
 * @param {Request} request
 * @param {AbortSignal} signal
 */
async function change(ctx, agent, { verb, messages = [], note }, signal) {
  if (verb === 'addNote') return addNote(agent.session, note)
  if (verb === 'yield') {
    agent.cancel({ kind: 'hook', reason: YIELD_REASON }, { keepInbox: true })
    return true
  }
  if (agent.status !== 'idle') return false
  // Nothing that is queued is ever removed, since a channel would tell its sender that it was cancelled.
  const queued = [...agent.inbox.nextTurn, ...agent.inbox.nextStep]
  if (verb === 'send' && !queued.some(({ id }) => String(id) === messages[0])) {
    agent.followup(findMessage(eventsOf(agent.session), messages[0]))
  } else if (verb === 'prompt' && note && !queued.some((message) => senderName(message) === 'subgate')) {
    agent.followup(ourMessage(agent.session, note))
  } else if (verb === 'resumeGoal') {
    const goals = serviceFor(ctx, agent, 'goals')
    const { id, revision, activation } = goals.get(agent)
    if (activation === 'armed') return false
    goals.resume(agent, { id, revision })
    addNote(agent.session, note)
  } else if (verb === 'fireReminders') {
    await fireReminders(ctx, agent, signal)
  } else if (verb === 'compact') {
    await serviceFor(ctx, agent, 'compaction').compactNow(agent, signal)
  } else {
    wake(agent)
  }
  return true
}

/**
 * Adds a note to the history, and reports false if the history has not begun. It starts no turn.
 * @param {Agent['session']} session
 * @param {Note | undefined} note
 */
export function addNote(session, note) {
  if (!note || !takesNotes(session)) return false
  session.append('user/message', ourMessage(session, note), { surfaceOp: 'append' })
  return true
}

/**
 * A stored sub-agent takes only a new message, so ours carries any that it never got.
 * @param {Context} ctx
 * @param {Request} request
 * @param {AbortSignal} signal
 */
async function promptSubAgent(ctx, { session, parent: parentId, messages = [], note }, signal) {
  const { events } = await readStored(ctx, session)
  const parent = parentId && ctx.agents.get(parentId)
  if (!note || !parent || ctx.agents.get(session)) return false
  const { source, content } = ourMessage(parent.session, note)
  await sendToSubAgent(ctx, parent, session, { source, content: [...content, ...messages.flatMap((id) => findMessage(events, id).content)] }, signal)
  return true
}

/**
 * Finds a message that was once put in the inbox.
 * @param {readonly SessionEvent[]} events
 * @param {string} id
 * @returns {UserMessage}
 */
function findMessage(events, id) {
  for (const event of events.toReversed()) {
    const message = event.type === 'agent/inbox/spliced' && event.data.inserted.find((inserted) => String(inserted.id) === id)
    if (message) return message
  }
  throw new Error(`the session's log has no message ${id}`)
}
