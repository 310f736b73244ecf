// The plugin by which `subgate doctor` drives a scratch DSH. Go judges what happens.

import { serve, userMessage } from '../../dsh/driver/driver.js'
import { promptMessages, splitPrompt } from '../../dsh/plugin/compat/llm.js'
import { eventsOf, readStored } from '../../dsh/plugin/compat/sessions.js'

export const inject = ['agents', 'tools']

/** @param {any} ctx */
export function apply(ctx) {
  register(ctx, 'doctor_echo', { text: { type: 'string' } }, ({ text }) => text)
  serve(ctx, {
    // Sends a person's message, and returns why its turn ended. The agent may not be idle then, if a wake-up follows at once and is held.
    async turn({ id, text }) {
      const agent = ctx.agents.get(id)
      const { promise, resolve } = Promise.withResolvers()
      const stop = ctx.on('session/event', (/** @type {any} */ session, /** @type {any} */ { type, data }) => {
        if (session.id === id && type === 'turn/end') resolve(data.reason)
      })
      agent.followup(userMessage(text))
      return Promise.race([promise, agent.whenIdle()]).finally(stop)
    },

    // Later versions have reminders only in their web app, which a scratch DSH must not open.
    async standInForReminders() {
      const seconds = { type: 'integer' }
      register(ctx, 'schedule_create', { prompt: { type: 'string' }, after_seconds: seconds, every_seconds: seconds }, (args, agent) => {
        if (args.after_seconds) {
          setTimeout(() => agent.followup(userMessage(args.prompt, { kind: 'schedule' })), args.after_seconds * 1000)
        }
        return 'set'
      })
    },

    async lastRequest({ id }) {
      const live = ctx.agents.get(id)
      /** @type {{ header: any, events: readonly any[] }} */
      const { header, events } = live ? { header: live.session.header, events: eventsOf(live.session) } : await readStored(ctx, id)
      const request = events.findLast(({ type }) => type === 'request/header')?.data.header
      // A sub-agent has a prompt and tools of its own.
      if (!request || header.origin === 'subagent') return undefined
      const messages = promptMessages([...events])
      return { ...request.config, tools: request.tools, system: splitPrompt({ ...request, messages }).system }
    },
  })
}

/**
 * @param {any} ctx
 * @param {string} name
 * @param {object} properties
 * @param {(args: any, agent: any) => string} run
 */
function register(ctx, name, properties, run) {
  ctx.tools.register({
    name,
    description: 'A tool of subgate doctor.',
    parameters: { type: 'object', properties },
    output: { schema: { type: 'object' }, render: (/** @type {unknown} */ _, /** @type {any} */ { text }) => [{ type: 'text', text }] },
    execute: async (/** @type {unknown} */ args, /** @type {any} */ { agent }) => ({ text: run(args, agent) }),
  })
}
