// What several stand-ins share.

import { createUserMessage } from '@deepseek-ai/dsh-llm'

/** @import { ContentBlock } from '@deepseek-ai/dsh-llm' */

/**
 * Returns a message that holds only text.
 * @param {string} text
 * @param {any} source
 */
export function textMessage(text, source) {
  return createUserMessage({ content: [{ type: 'text', text }], source })
}

/**
 * Joins the text blocks of a message.
 * @param {readonly ContentBlock[]} content
 */
export function textOf(content) {
  return content.map((block) => (block.type === 'text' ? block.text : '')).join('')
}

/**
 * Registers a tool whose result is text.
 * @param {any} ctx
 * @param {string} name
 * @param {Record<string, string>} types the JSON type of each parameter
 * @param {(args: any, call: { agent: any, signal: AbortSignal }) => string | Promise<string>} execute
 */
export function registerTool(ctx, name, types, execute, { mayOverlap = false } = {}) {
  const properties = Object.fromEntries(Object.entries(types).map(([parameter, type]) => [parameter, { type }]))
  ctx.get('tools').register({
    name,
    description: `A stand-in for DSH's tool ${name}.`,
    parameters: { type: 'object', properties },
    output: { schema: { type: 'string' }, render: (/** @type {unknown} */ _, /** @type {string} */ text) => [{ type: 'text', text }] },
    isConcurrencySafe: () => mayOverlap,
    execute: async (/** @type {any} */ args, /** @type {any} */ call) => execute(args, call),
  })
}
