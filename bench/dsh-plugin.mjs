// The benchmark's part inside DSH: its tools, its stopwatch, and a provider
// that answers at once, which shows DSH's own time.

import { randomUUID } from 'node:crypto'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import {} from '@deepseek-ai/dsh-attachment' */
/** @import { CallId, ContentBlock, GenerateOptions, StreamChunk, UserMessage } from '@deepseek-ai/dsh-llm' */
/** @import {} from '@deepseek-ai/dsh-tools' */

/**
 * @typedef {object} Scenario
 * @property {{ name: string, description: string, inputSchema: Record<string, unknown> }[]} tools
 * @property {string} result of every tool; if it isn't empty, a timed question gets a call
 * @property {string} timed the end of a timed question
 * @property {string} answer
 * @property {number} deltaBytes
 */

export const inject = ['llm', 'tools', 'attachments']

/** @param {Context} ctx */
export function apply(ctx) {
  /**
   * @param {string} name
   * @param {string} description
   * @param {Record<string, unknown>} parameters
   * @param {(args: any) => string} result
   */
  const register = (name, description, parameters, result) =>
    ctx.tools.register({
      name,
      description,
      parameters,
      output: { schema: { type: 'string' }, render: (_, text) => [{ type: 'text', text: String(text) }] },
      execute: async (args) => result(args),
    })

  ctx.provide('bench', {
    /**
     * @param {string} name
     * @param {string} filler
     */
    addTool(name, filler) {
      register(name, 'Fetches.', { type: 'object' }, ({ mark, bytes }) => mark + filler.repeat(bytes / filler.length))
    },

    /**
     * Starts a turn, and presses stop when the model has said words.
     * @param {Agent} agent
     * @param {UserMessage} message
     * @param {string} words
     */
    async stopAt(agent, message, words) {
      const stop = ctx.on('session/event', (_, event) => {
        if (event.type !== 'assistant/chunk' || event.data.chunk.type !== 'text-delta' || !event.data.chunk.text.includes(words)) return
        setImmediate(() => agent.cancel({ kind: 'user' }))
      })
      agent.followup(message)
      await agent.whenIdle()
      stop()
    },

    /** @param {Scenario} scenario */
    setUp(scenario) {
      for (const { name, description, inputSchema } of scenario.tools) register(name, description, inputSchema, () => scenario.result)
      ctx.llm.registerAdapter(['instant'], {
        providerInfo: (id) => ({ id, name: id }),
        providerRetryPolicy: () => undefined,
        listModels: async () => [],
        resolveModel: async (provider, id) => ({ provider, id, name: id, inputModalities: ['text', 'image'], context: { contextWindow: 1e8 } }),
        stream: (request) => answer(scenario, request),
      })
    },

    /**
     * @param {Agent} agent
     * @param {(content: ContentBlock[]) => UserMessage} message
     * @param {{ text: string, source?: { data: string } }[]} content
     */
    async time(agent, message, content) {
      /** @type {ContentBlock[]} */
      const blocks = []
      for (const { text, source } of content) {
        const attachment = source && (await ctx.attachments.saveImage({ data: Buffer.from(source.data, 'base64'), mediaType: 'image/png' }))
        blocks.push(attachment ? { type: 'image', attachment } : { type: 'text', text })
      }
      let took = 0
      const started = performance.now()
      const stop = ctx.on('session/event', (_, event) => {
        if (event.type === 'assistant/chunk' && event.data.chunk.type === 'text-delta' && !took) took = performance.now() - started
      })
      agent.followup(message(blocks))
      await agent.whenIdle()
      stop()
      if (!took) throw new Error(`the turn had no text: ${JSON.stringify(agent.session.events.at(-1))}`)
      return took
    },
  })
}

/**
 * @param {Scenario} scenario
 * @param {GenerateOptions} request
 * @returns {AsyncGenerator<StreamChunk>}
 */
async function* answer(scenario, { messages }) {
  const last = messages.at(-1)?.content.at(-1)
  const isTimed = last?.type === 'text' && last.text.endsWith(scenario.timed)
  if (isTimed && scenario.result) {
    const id = /** @type {CallId} */ (randomUUID())
    yield { type: 'block-start', index: 0, blockType: 'tool-call' }
    yield { type: 'block-end', index: 0, block: { type: 'tool-call', id, name: 'tool_0', arguments: '{"path":"/a"}' } }
    yield { type: 'finish', reason: { kind: 'tool-calls' } }
    return
  }
  const text = scenario.answer
  yield { type: 'block-start', index: 0, blockType: 'text' }
  for (let at = 0; at < text.length; at += scenario.deltaBytes) {
    yield { type: 'text-delta', index: 0, text: text.slice(at, at + scenario.deltaBytes) }
  }
  yield { type: 'block-end', index: 0, block: { type: 'text', text } }
  yield { type: 'finish', reason: { kind: 'stop' } }
}
