// Creates and resumes agents. An agent owns its session's stored log for as long as it is live.

import { interruptedTurnClosers } from '@deepseek-ai/dsh-session'
import { Agent } from './agent.js'

export const inject = ['agents', 'llm', 'sessionPersistence', 'sessions', 'systemPrompt', 'tools']

/** @param {any} ctx */
export function apply(ctx) {
  for (const name of ['provider', 'model']) ctx.systemPrompt.variable(name, (/** @type {any} */ { agent }) => agent?.options[name])
  ctx.systemPrompt.variable('cwd', (/** @type {any} */ { agent }) => agent?.session.header.cwd)

  ctx.agents.setFactory({
    /** @type {(owner: any, options: any) => Promise<unknown>} */
    async createAgent(owner, options) {
      const { sessionId, meta, seed, inheritedEventCount } = options
      const session = ctx.sessions.prepare(sessionId, { meta, seed, inheritedEventCount })
      const log = await ctx.sessionPersistence.create(session.header, { inheritedEventCount })
      return publish(ctx, owner, session, log, { ...options, source: 'startup' })
    },

    /** @type {(owner: any, options: any) => Promise<unknown>} */
    async resume(owner, options) {
      const log = await ctx.sessionPersistence.open(options.resumeSessionId, 'write')
      try {
        // A turn that a crash has cut gets its ending only here. A reader of the stored log finds it open.
        const { events, eventState } = await log.read()
        const seed = [...events, ...interruptedTurnClosers(events)]
        const session = ctx.sessions.prepare(log.id, { meta: log.header, seed, inheritedEventCount: log.inheritedEventCount, eventState })
        return await publish(ctx, owner, session, log, { ...options, source: 'resume' })
      } catch (error) {
        await log.close()
        throw error
      }
    },
  })
  // A plugin waits for this service if it creates agents as it starts.
  ctx.provide('agentLoop', {})
}

/**
 * Announces a new agent, and returns its handle. The agent is disposed with the plugin that asked for it.
 * @param {any} ctx
 * @param {any} owner
 * @param {any} session
 * @param {any} log the handle by which the session is stored
 * @param {any} options
 */
async function publish(ctx, owner, session, log, { agentOptions = {}, setup, parentAgent, source }) {
  const agent = new Agent(ctx, session, agentOptions)
  /** @type {(() => void)[]} */
  const exits = []
  const dispose = owner.effect(() => async () => {
    agent.cancel({ kind: 'disposed' })
    await agent.whenIdle()
    await agent.scope.dispose()
    await log.close().finally(() => exits.forEach((exit) => exit()))
  })
  await agent.runMaintenance(async () => {
    await setup?.(agent.ctx, agent)
    exits.push(ctx.agents.enter(agent, parentAgent), agent.ctx.sessions.enter(session))
    ctx.sessions.announce(session)
    await ctx.agents.announce(agent, source)
  })
  return { agent, dispose }
}
