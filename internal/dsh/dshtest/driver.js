// A plugin by which dshtest drives DSH, over file descriptor 3.

import { randomUUID } from 'node:crypto'
import { Socket } from 'node:net'
import { setTimeout as delay } from 'node:timers/promises'
import { installModelSelection } from '@deepseek-ai/dsh-agent'
import { Connection } from './dshtest-rpc.mjs'

export const inject = ['agents', 'llm', 'agentDefaultModel']

const AsyncFunction = (async () => {}).constructor

export function apply(ctx) {
  const socket = new Socket({ fd: 3 }).on('error', () => {})
  const selections = new Map()
  const message = (content, source = { kind: 'user' }) => ({
    id: randomUUID(),
    role: 'user',
    source,
    content: typeof content === 'string' ? [{ type: 'text', text: content }] : content,
  })
  const eventsSince = (agent, from) => (from < agent.session.seq ? agent.session.events.slice(from) : [])

  // subgate itself brings a session that has work back to life, perhaps at this very time.
  async function revive(id, options) {
    for (;;) {
      try {
        return ctx.agents.get(id) ?? (await ctx.agents.resume({ resumeSessionId: id, ...options })).agent
      } catch (error) {
        if (!/already|live/.test(error.message)) throw error
        await delay(10)
      }
    }
  }

  const methods = {
    ready: async () => void (await ctx.get('loader').await()),

    async open({ id, resume, forkOf, provider, model }) {
      const current = provider ? { provider, model } : ctx.agentDefaultModel.currentSelection()
      const selection = { current, assembled: undefined }
      const options = { agentOptions: current, setup: (agentCtx) => void installModelSelection(agentCtx, selection) }
      selections.set(id, selection)
      const seed = forkOf && ctx.agents.get(forkOf).session.events
      const meta = { cwd: process.cwd(), parentSession: forkOf, seedLength: seed?.length }
      const agent = resume ? await revive(id, options) : (await ctx.agents.create({ sessionId: id, meta, seed, ...options })).agent
      return agent.session.seq
    },

    async prompt({ id, text }) {
      const agent = ctx.agents.get(id)
      const events = []
      const stop = ctx.on('session/event', (session, event) => {
        if (session === agent.session) events.push(event)
      })
      agent.followup(message(text))
      await agent.whenIdle()
      stop()
      return events
    },

    // Answers with the events from a position on, once there is one of the type.
    events({ id, from, type }, signal) {
      const agent = ctx.agents.get(id)
      const events = eventsSince(agent, from)
      if (!type || events.some((event) => event.type === type)) return events
      return new Promise((resolve) => {
        const stop = ctx.on('session/event', (session, event) => {
          if (session !== agent.session || event.type !== type) return
          stop()
          resolve(eventsSince(agent, from))
        })
        signal.addEventListener('abort', stop)
      })
    },

    eval: ({ id, code, arg }) =>
      new AsyncFunction('ctx', 'agent', 'arg', 'message', 'selection', code)(ctx, ctx.agents.get(id), arg, message, selections.get(id)),
  }
  const test = new Connection(socket, socket, new Map(Object.entries(methods)))
  ctx.effect(() => () => socket.destroy())
  socket.on('end', () => ctx.get('appExit')(0))

  ctx.llm.registerAdapter(['other'], {
    providerInfo: (id) => ({ id, name: id }),
    providerRetryPolicy: () => undefined,
    listModels: async () => [],
    resolveModel: async (provider, id) => ({ provider, id, name: id }),
    async *stream({ signal, ...request }) {
      const { text, tool, args } = request.purpose ? { text: request.purpose } : await test.call('model', request, { signal })
      const block = tool
        ? { type: 'tool-call', id: `call_${randomUUID()}`, name: tool, arguments: JSON.stringify(args ?? {}) }
        : { type: 'text', text }
      yield { type: 'block-start', index: 0, blockType: block.type }
      yield { type: 'block-end', index: 0, block }
      yield { type: 'finish', reason: { kind: tool ? 'tool-calls' : 'stop' } }
    },
  })
}
