// Model requests, providers and tools, in the shape of any version of DSH.

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Agent } from '@deepseek-ai/dsh-agent' */
/** @import { ImageAttachmentRef } from '@deepseek-ai/dsh-attachment' */
/** @import { GenerateOptions, LlmAdapter, Message, ToolSchema } from '@deepseek-ai/dsh-llm' */
/** @import { ToolExecutionInput, ToolExecutionResult } from '@deepseek-ai/dsh-tools' */
/** @import { WebSearchProvider } from '@deepseek-ai/dsh-web' */

/** @typedef {Omit<Message, 'role'> & { role: string, toolCallId?: string, isError?: boolean }} LaterMessage */
/** @typedef {Pick<LlmAdapter, 'providerInfo' | 'providerRetryPolicy' | 'listModels' | 'resolveModel' | 'stream'>} BasicAdapter */

/** The blocks by which later versions log a change of tools. Each request lists the current ones anyway. */
const TOOL_CHANGES = new Set(['tool-addition', 'tool-removal'])

/**
 * Returns a request's system prompt, and its other messages. Later versions send the prompt as a message,
 * and the newest may send a change to it as a further one.
 * @param {GenerateOptions} request
 * @returns {{ system: string, messages: Message[] }}
 */
export function splitPrompt({ system, messages }) {
  const blocks = messages.flatMap(({ role, content }) => (role === 'system' ? content : []))
  const parts = [system, ...blocks.map((block) => block.type === 'text' && block.text)]
  return { system: parts.filter(Boolean).join('\n\n'), messages: /** @type {Message[]} */ (messages.filter(({ role }) => role !== 'system')) }
}

/**
 * Returns the messages in which later versions log the system prompt. A changed one takes the place of the one that it replaces.
 * @param {any[]} events
 */
export function promptMessages(events) {
  /** @type {any[]} */
  const standing = []
  for (const event of events.filter(({ type }) => type === 'system/message')) {
    const replaced = standing.findIndex(({ seq }) => seq === event.surfaceOp?.startSeq)
    standing[replaced < 0 ? standing.length : replaced] = event
  }
  return standing.map(({ data }) => data.message)
}

/**
 * Returns a message as the user's or the assistant's. Later versions also have the roles "tool" and "developer",
 * and give no ID and no source to a message that is only part of one request.
 * @param {LaterMessage} message
 * @returns {Message}
 */
export function plainMessage(message) {
  const { id, role, source, content, toolCallId, isError } = message
  if (role === 'user' || role === 'assistant') return /** @type {Message} */ ({ id, role, source, content })
  /** @type {any} The later types have no such block. */
  const result = { type: 'tool-result', toolCallId, isError, content }
  return { id, role: 'user', source, content: role === 'tool' ? [result] : content.filter(({ type }) => !TOOL_CHANGES.has(type)) }
}

/**
 * Gives an adapter the methods that later versions call. Without the one for pricing,
 * DSH can't measure a session, and so never compacts it.
 * @param {BasicAdapter} adapter
 * @returns {LlmAdapter}
 */
export function completeAdapter(adapter) {
  const complete = {
    ...adapter,
    /** @type {(provider: string, id: string) => Promise<unknown>} */
    prepareCall: async (provider, id) => ({ model: await adapter.resolveModel(provider, id), stream: adapter.stream }),
    imageRequestPricing: () => undefined,
    /** @type {(provider: string, id: string, image: ImageAttachmentRef) => unknown} */
    imageRequestTarget: (_provider, _id, { width, height, bytes }) => ({ width, height, maxBytes: bytes }),
    providerCredential: () => undefined,
  }
  // DSH's own class has a default for each method that is newer still.
  void llmPackage().then((llm) => llm && Object.setPrototypeOf(complete, llm.LlmAdapter.prototype))
  return /** @type {LlmAdapter} */ (/** @type {unknown} */ (complete))
}

/**
 * Returns an error that has a code. DSH records the code only if the error is of its own class.
 * @param {'HarnessError' | 'LlmError'} kind
 * @param {{ code: string, message: string }} failure
 * @returns {Promise<Error>}
 */
export async function codedError(kind, { code, message }) {
  const llm = await llmPackage()
  return llm ? new llm[kind](message, code) : Object.assign(new Error(message), { code })
}

/** Later versions may not link their packages where a plugin can import them. */
function llmPackage() {
  return import('@deepseek-ai/dsh-llm').catch(() => undefined)
}

/**
 * Returns the tools that an agent has. The newest versions list only their whole definitions.
 * @param {Context} ctx
 * @param {Agent} agent
 * @returns {ToolSchema[]}
 */
export function toolsOf(ctx, agent) {
  /** @type {any} */
  const tools = ctx.tools
  /** @type {ToolSchema[]} */
  const listed = tools.schemas?.(agent) ?? tools.getAll(agent)
  return listed.map(({ name, description, parameters }) => ({ name, description, parameters }))
}

/**
 * Runs one call through DSH's policies, outside the agent's loop. Later versions take only batches,
 * which they hand to an executor or, in the newest, to a root registry.
 * @param {Context} ctx
 * @param {ToolExecutionInput} call
 * @returns {Promise<ToolExecutionResult>}
 */
export async function executeTool(ctx, call) {
  /** @type {any} */
  const tools = ctx.tools
  if (!tools.setExecutor && !tools.setRoot) return tools.execute(call)
  const { callId, name, agent, signal } = call
  const calls = [{ type: 'tool-call', id: callId, name, arguments: JSON.stringify(call.arguments) }]
  const { results, additionalContexts } = await tools.execute({ calls, agent, signal })
  return { ...results[0].result, additionalContexts }
}

/**
 * Returns the search providers that DSH has. No version has a public way to list them.
 * @param {Context} ctx
 * @returns {WebSearchProvider[]}
 */
export function searchProviders(ctx) {
  /** @type {any} */
  const web = ctx.get('web')
  return [...(web?.searchProviders?.values() ?? [])]
}
