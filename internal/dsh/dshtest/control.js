// The plugin by which dshtest drives DSH. It adds to package driver's methods, and supplies the provider "other".

import { randomUUID } from 'node:crypto'
import { setTimeout as delay } from 'node:timers/promises'
import { installModelSelection } from '@deepseek-ai/dsh-agent'
import { SESSION_FORMAT_VERSION } from '@deepseek-ai/dsh-session'
import { eventsOf, open, serve, userMessage } from '../driver/driver.js'

export const inject = ['agents', 'llm', 'agentDefaultModel']

const AsyncFunction = /** @type {FunctionConstructor} */ ((async () => {}).constructor)
const POLL_MS = 10
/** From this format of the log on, each plugin has a kind of source of its own. */
const OWN_KINDS_FORMAT = 4

/** @param {any} ctx */
export function apply(ctx) {
  const streamed = followStreams(ctx)
  /** The model of each session that a test has opened, which the test may change. */
  const selections = new Map()
  /** @type {(id: string, current: any) => (agentCtx: any) => void} */
  const selectModel = (id, current) => (agentCtx) => {
    selections.set(id, { current, assembled: undefined })
    installModelSelection(agentCtx, selections.get(id))
  }

  const test = serve(ctx, {
    async open({ provider, model, ...opening }) {
      const current = provider ? { provider, model } : ctx.agentDefaultModel.currentSelection()
      return (await open(ctx, { ...opening, ...current }, selectModel(opening.id, current))).session.seq
    },
    resume: async ({ id }, signal) => (await reopen(ctx, id, signal, selectModel(id, ctx.agentDefaultModel.currentSelection()))).session.seq,
    events: ({ id, from, type }, signal) => awaitEvents(ctx, ctx.agents.get(id).session, from, type, signal),
    stored: ({ id }) => storedEvents(ctx.get('sessionPersistence'), id),
    remind: ({ id, ...reminder }) => remind(ctx, ctx.agents.get(id), reminder),
    async streamed({ id, text }, signal) {
      while (!streamed.get(id)?.includes(text)) await delay(POLL_MS, undefined, { signal })
    },
    eval: ({ id, code, arg }) => new AsyncFunction('ctx', 'agent', 'arg', 'message', 'selection', code)(ctx, ctx.agents.get(id), arg, message, selections.get(id)),
  })
  ctx.llm.registerAdapter(['other'], otherProvider(test))
}

/**
 * Returns a session's agent, and opens the session on the default model if it isn't live. subgate may be opening it at the same time.
 * @param {any} ctx
 * @param {string} id
 * @param {AbortSignal} signal
 * @param {(agentCtx: any) => void} [setup]
 */
export async function reopen(ctx, id, signal, setup) {
  for (;;) {
    try {
      return ctx.agents.get(id) ?? (await ctx.agents.resume({ resumeSessionId: id, agentOptions: ctx.agentDefaultModel.currentSelection(), setup })).agent
    } catch (error) {
      if (!/already|live/.test(String(error))) throw error
      await delay(POLL_MS, undefined, { signal })
    }
  }
}

/** @type {(content: string | object[], source?: any) => object} */
function message(content, source) {
  if (source?.kind !== 'plugin' || SESSION_FORMAT_VERSION < OWN_KINDS_FORMAT) return userMessage(content, source)
  const { plugin, ...others } = source
  return userMessage(content, { ...others, kind: plugin })
}

/**
 * Returns a session's events from a position on, once there is one of the type, if a type is given.
 * @type {(ctx: any, session: any, from: number, type: string | undefined, signal: AbortSignal) => Promise<unknown[]>}
 */
async function awaitEvents(ctx, session, from, type, signal) {
  const events = eventsOf(session).slice(from)
  if (!type || events.some((event) => event.type === type)) return events
  return new Promise((resolve) => {
    const stop = ctx.on('session/event', (/** @type {any} */ changed, /** @type {any} */ event) => {
      if (changed !== session || event.type !== type) return
      stop()
      resolve(eventsOf(session).slice(from))
    })
    signal.addEventListener('abort', stop)
  })
}

/** @type {(store: any, id: string) => Promise<unknown[]>} */
async function storedEvents(store, id) {
  return (await (store.inspect ? store.inspect(id) : (await store.open(id, 'read')).read())).events
}

/** @type {(ctx: any, agent: any, reminder: any) => Promise<unknown>} */
async function remind(ctx, agent, { prompt, delayMs, everySeconds }) {
  const at = new Date(Date.now() + delayMs).toISOString()
  if (ctx.get('schedule')) return ctx.get('schedule').create(agent.id, { prompt, at, every_seconds: everySeconds || undefined })

  const schedule = { id: `schedule-${agent.session.seq}0`, prompt, scheduledAt: at, ...(everySeconds ? { kind: 'every', everySeconds } : { kind: 'at' }) }
  agent.session.append('schedule/change', { version: 1, operation: 'create', schedule })
  // The scheduler looks at the log again whenever one of its tools runs.
  return ctx.get('tools').get('schedule_list', agent).execute({}, { agent, signal: new AbortController().signal })
}

/**
 * Returns a map that has, for each session, the text that its latest model call has streamed.
 * @param {any} ctx
 */
function followStreams(ctx) {
  /** @type {Map<string, string>} */
  const texts = new Map()
  /** @type {(id: string, chunk: any) => unknown} */
  const add = (id, chunk) => chunk?.type === 'text-delta' && texts.set(id, texts.get(id) + chunk.text)
  ctx.on('agent/assistant-stream', (/** @type {any} */ { agent, frame }) => add(agent.id, frame.chunk))
  ctx.on('session/event', (/** @type {any} */ { id }, /** @type {any} */ { type, data }) => (type === 'step/start' ? texts.set(id, '') : add(id, data.chunk)))
  return texts
}

/**
 * Returns a provider whose answers come from the test's Options.Model.
 * @param {any} test
 */
function otherProvider(test) {
  const provider = {
    providerInfo: (/** @type {string} */ id) => ({ id, name: id }),
    providerRetryPolicy: () => undefined,
    imageRequestPricing: () => undefined,
    listModels: async () => [],
    /** @type {(name: string, id: string) => Promise<object>} */
    resolveModel: async (name, id) => ({ provider: name, id, name: id }),
    /** @type {(name: string, id: string) => Promise<object>} */
    prepareCall: async (name, id) => ({ model: await provider.resolveModel(name, id), stream: provider.stream }),

    /** @param {any} request */
    async *stream({ signal, purpose, sessionId, messages, tools }) {
      const { text, tool, args } = purpose ? { text: purpose } : await test.call('model', { sessionId, tools, messages: messages.flatMap(asDialogue) }, { signal })
      const block = tool ? { type: 'tool-call', id: `call_${randomUUID()}`, name: tool, arguments: JSON.stringify(args ?? {}) } : { type: 'text', text }
      yield { type: 'block-start', index: 0, blockType: block.type }
      yield { type: 'block-end', index: 0, block }
      yield { type: 'finish', reason: { kind: tool ? 'tool-calls' : 'stop' } }
    },
  }
  return provider
}

/**
 * Returns a message as the user's or the assistant's, or nothing if it is neither's.
 * @param {any} message
 */
function asDialogue({ role, source, content, toolCallId, isError }) {
  if (role === 'tool') return { role: 'user', source, content: [{ type: 'tool-result', toolCallId, isError, content }] }
  return role === 'user' || role === 'assistant' ? { role, source, content } : []
}
