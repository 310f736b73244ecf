// What the web app adds: the service that opens stored sessions, and the archive with its gate.

import { existsSync, readFileSync, writeFileSync } from 'node:fs'

export const inject = ['agentDefaultModel', 'agents', 'sessionPersistence', 'sessions']

/** @param {any} ctx */
export function apply(ctx) {
  provideController(ctx)
  provideArchive(ctx)
}

/** @param {any} ctx */
function provideController(ctx) {
  /** @type {Map<string, Promise<unknown>>} */
  const opening = new Map()

  /** @param {string} id */
  async function open(id) {
    const stored = await ctx.sessionPersistence.open(id, 'read')
    if (stored.header.origin === 'subagent') throw new Error(`the session ${id} belongs to its parent`)
    const { events } = await stored.read()
    const lastRequest = events.findLast((/** @type {any} */ { type }) => type === 'request/header')?.data.header.config
    const { agent } = await ctx.agents.resume({ resumeSessionId: id, agentOptions: lastRequest ?? ctx.agentDefaultModel.currentSelection() })
    return { agent }
  }

  ctx.provide('sessionController', {
    /** @param {string} id */
    async resolveAgent(id) {
      if (ctx.agents.get(id)) return { agent: ctx.agents.get(id) }
      if (!opening.has(id)) opening.set(id, open(id).catch((error) => ({ error })).finally(() => opening.delete(id)))
      return opening.get(id)
    },
  })
}

/** @param {any} ctx */
function provideArchive(ctx) {
  const file = `${process.env.DSH_HOME}/archived-sessions.json`
  const registry = {
    /** @type {string[]} */
    archivedSessionIds: existsSync(file) ? JSON.parse(readFileSync(file, 'utf8')) : [],

    /**
     * Archives a session, as a person does who confirms that its work should stop.
     * @param {string} sessionId
     */
    async archiveSession(sessionId) {
      await ctx.waterfall('workspace/session-activity', { sessionId }, async () => [])
      registry.archivedSessionIds = [...registry.archivedSessionIds, sessionId]
      writeFileSync(file, JSON.stringify(registry.archivedSessionIds))
      ctx.emit('domain/changed', { domain: 'workspace', table: '', key: '', operation: 'put', value: registry })
      await ctx.parallel('workspace/session-stop', { sessionId })
    },
  }
  ctx.provide('workspaceRegistry', registry)

  /**
   * A sub-agent is archived with its parent, but a fork is not.
   * @param {string} id
   * @returns {boolean}
   */
  function isArchived(id) {
    const header = ctx.sessions.get(id)?.header
    return registry.archivedSessionIds.includes(id) || (header?.origin === 'subagent' && isArchived(header.parentSession))
  }
  ctx.on('agent/pre-step', async (/** @type {any} */ { agent }, /** @type {any} */ next) => (isArchived(agent.id) ? { kind: 'reject' } : next()))
}
