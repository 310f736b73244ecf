// A third party's plugin. It adds the tool "work", and interferes with steps and tool calls.
// The test's server decides what it does each time, and may be slow to answer.

import { randomUUID } from 'node:crypto'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent, PreStepDecision } from '@deepseek-ai/dsh-agent' */
/** @import {} from '@deepseek-ai/dsh-tools' */

export const inject = ['tools']

/**
 * Asks the test's server what to do.
 * @param {string} path
 * @param {Agent | undefined} agent
 * @param {Record<string, string>} query
 * @param {AbortSignal} signal
 * @returns {Promise<string>}
 */
async function ask(path, agent, query, signal) {
  const { id, origin, parentSession } = /** @type {Agent} */ (agent).session.header
  const parameters = new URLSearchParams({ session: String(origin === 'subagent' ? parentSession : id), ...query })
  const response = await fetch(`${process.env.CHAOS_SERVER}${path}?${parameters}`, { signal })
  return response.text()
}

/**
 * Applies an interference to a step.
 * @param {string} interference
 * @param {() => Promise<PreStepDecision>} next
 * @returns {Promise<PreStepDecision>}
 */
async function interfere(interference, next) {
  if (interference === 'reject') return { kind: 'reject' }
  if (interference === 'throw') throw new Error('the foreign plugin has a bug')
  const decision = await next()
  if (decision.kind === 'reject') return decision
  /** @type {any} */
  const footer = { type: 'text', text: '(Seen by the foreign plugin.)' }
  const rewritten = decision.messages.map((message) => ({ ...message, content: [...message.content, footer] }))
  /** @type {any[] | undefined} */
  const messages = {
    drop: [],
    rewrite: rewritten,
    replace: rewritten.map((message) => ({ ...message, id: randomUUID() })),
  }[interference]
  return messages ? { ...decision, messages } : decision
}

/** @param {Context} ctx */
export function apply(ctx) {
  ctx.tools.register({
    name: 'work',
    description: 'Does one part of a task.',
    parameters: { type: 'object', properties: { part: { type: 'string' } }, required: ['part'] },
    output: { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text: String(text) }] },
    execute: (/** @type {any} */ { part }, { agent, callId, signal }) => ask('/work', agent, { part, call: callId }, signal),
  })
  ctx.on('tools/pre-execute', async (call, next) => {
    const interference = call.name === 'work' && (await ask('/hook', call.agent, { hook: 'tool' }, call.signal))
    return interference === 'deny' ? { kind: 'deny', reason: 'The foreign plugin refuses this call.' } : next()
  })

  // One hook runs before subgate's and one after it, so they are added once every plugin is mounted.
  /** @type {any} */
  const loader = ctx.get('loader')
  loader.await().then(() => {
    for (const hook of ['before', 'after']) {
      ctx.on('agent/pre-step', async ({ agent, signal }, next) => {
        const interference = await ask('/hook', agent, { hook }, signal)
        if (interference === 'odd message') {
          /** @type {any} */
          const id = Date.now()
          agent.inject({ id, role: 'user', source: { kind: 'plugin', plugin: 'foreign' }, content: [{ type: 'text', text: 'A remark.' }] })
        }
        return interfere(interference, next)
      }, { prepend: hook === 'before' })
    }
  })
}
