// A plugin by which `subgate doctor` drives a scratch DSH, over file descriptor 3. The judging is done in Go.

import { randomUUID } from 'node:crypto'
import { Socket } from 'node:net'

export const inject = ['agents', 'tools']

/**
 * DSH's ids are branded strings, and its types are those of one version, so they are set aside here.
 * @param {any} ctx
 * @param {{ plugin: string, provider: string, model: string }} config plugin is the folder of subgate's
 */
export async function apply(ctx, { plugin, provider, model }) {
  const { Connection } = await import(`${plugin}/rpc.js`)
  const { promptMessages, splitPrompt } = await import(`${plugin}/compat/llm.js`)
  const { eventsOf, readStored } = await import(`${plugin}/compat/sessions.js`)

  /** @type {Record<string, (params: any) => Promise<unknown>>} */
  const methods = {
    async ready() {
      await ctx.get('loader').await()
      register(ctx, 'doctor_echo', { text: { type: 'string' } }, ({ text }) => text)
    },

    async open({ id, cwd, forkOf, parent }) {
      const source = forkOf && ctx.agents.get(forkOf).session
      const seed = source && eventsOf(source)
      // Later versions keep a fork's count of inherited events beside its header.
      const isLater = source && 'isSeeded' in source.header
      const fork = source && (isLater ? { isSeeded: true } : { seedLength: seed.length })
      const { agent } = await ctx.agents.create({
        sessionId: id,
        meta: { cwd, ...(parent && { parentSession: parent }), ...fork },
        agentOptions: { provider, model },
        ...(source && { seed }),
        ...(isLater && { inheritedEventCount: seed.length }),
      })
      return agent.id
    },

    async prompt({ id, text }) {
      const agent = ctx.agents.get(id)
      agent.followup(message(text, { kind: 'user' }))
      await agent.whenIdle()
      return last(eventsOf(agent.session), 'turn/end')?.reason
    },

    // Later versions have reminders only in their web app, which a scratch DSH must not open.
    async standInForReminders() {
      const seconds = { type: 'integer' }
      register(ctx, 'schedule_create', { prompt: { type: 'string' }, after_seconds: seconds, every_seconds: seconds }, (args, agent) => {
        if (args.after_seconds) {
          // It waits for the turn that set it, so that `prompt` doesn't take the wake-up's end for that turn's.
          const wake = () => agent.whenIdle().then(() => agent.followup(message(args.prompt, { kind: 'schedule' })))
          setTimeout(wake, args.after_seconds * 1000)
        }
        return 'set'
      })
    },

    async lastRequest({ id }) {
      const live = ctx.agents.get(id)
      /** @type {{ header: any, events: any[] }} */
      const { header, events } = live ? { header: live.session.header, events: eventsOf(live.session) } : await readStored(ctx, id)
      const request = last(events, 'request/header')?.header
      // A sub-agent has a prompt and tools of its own.
      if (!request || header.origin === 'subagent') return undefined
      const messages = promptMessages(events)
      return { ...request.config, tools: request.tools, system: splitPrompt({ system: request.system, messages }).system }
    },
  }
  const socket = new Socket({ fd: 3 }).on('error', () => {})
  new Connection(socket, socket, new Map(Object.entries(methods)))
  ctx.effect(() => () => socket.destroy())
  socket.on('end', () => process.kill(process.pid, 'SIGTERM'))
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

/**
 * @param {string} text
 * @param {object} source
 */
function message(text, source) {
  return { id: randomUUID(), role: 'user', source, content: [{ type: 'text', text }] }
}

/**
 * Returns the data of the last event of a type.
 * @param {any[]} events
 * @param {string} type
 */
function last(events, type) {
  return events.findLast((event) => event.type === type)?.data
}
