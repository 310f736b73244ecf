// One step of a turn: a model call, with its retries, and the tool calls that it asks for.
// The log gets no chunks. They go to the event agent/assistant-stream, and each attempt is logged whole when it ends.

import { randomUUID } from 'node:crypto'
import {
  AssistantStreamAccumulator, BlockAssembler, createAssistantMessage, createDeveloperMessage, createSystemMessage, createToolResultMessage,
  LlmError, markAgentLoopRequest,
} from '@deepseek-ai/dsh-llm'
import { canonicalHeader, headerEquals } from '@deepseek-ai/dsh-session'
import { renderPrompt } from '@deepseek-ai/dsh-system-prompt'
import { textOf } from './common.js'

/** @import { ToolCallBlock } from '@deepseek-ai/dsh-llm' */
/** @import { UserMessage } from '@deepseek-ai/dsh-session' */

/** The option by which an event adds its message to the end of the history. */
const TO_HISTORY = { surfaceOp: 'append' }

export class Step {
  #loop
  #agent
  #position
  #signal

  /**
   * @param {any} loop the context of the loop's plugin
   * @param {any} agent
   * @param {{ turn: number, step: number }} position
   * @param {AbortSignal} signal
   */
  constructor(loop, agent, position, signal) {
    this.#loop = loop
    this.#agent = agent
    this.#position = position
    this.#signal = signal
  }

  /**
   * Returns how the turn would end, or nothing if the model must see the results of its calls.
   * @param {any} assembly the system prompt and the tools
   * @param {UserMessage[]} messages
   * @returns {Promise<string | undefined>}
   */
  async run(assembly, messages) {
    this.#log('step/start')
    try {
      for (let unlogged = messages; ; unlogged = []) {
        // The messages are logged only once the provider has resolved the model, so a failure of that loses them.
        const call = await this.#prepareCall()
        this.#logSystemPrompt(renderPrompt(assembly))
        for (const message of unlogged) this.#agent.session.append('user/message', message, TO_HISTORY)
        this.#logHeader(call, assembly.tools)
        const answer = await this.#attempt(call, assembly.tools)
        const { kind, failure } = /** @type {any} */ (answer.finish)
        if (!failure) return kind === 'max-tokens' ? kind : await this.#runCalls(answer.blocks().filter((block) => block.type === 'tool-call'))

        const action = await this.#ask('agent/request-error', { provider: call.config.provider, failure, retryPolicy: call.retryPolicy })
        if (action?.kind !== 'retry') throw new LlmError(failure.message, failure.code, failure)
      }
    } finally {
      this.#log('step/end')
    }
  }

  async #prepareCall() {
    const { options, session, hasLoggedHeader } = this.#agent
    const config = await this.#ask('agent/request', {}, hasLoggedHeader ? session.requestHeader().config : options)
    return this.#loop.llm.prepareCall(config, this.#signal)
  }

  /**
   * The system prompt is the history's first message, and a changed one replaces it.
   * @param {string} text
   */
  #logSystemPrompt(text) {
    const { session } = this.#agent
    const old = session.surface.nodes.map((/** @type {number} */ seq) => session.eventAt(seq)).find((/** @type {any} */ { type }) => type === 'system/message')
    if (old && textOf(old.data.message.content) === text) return
    const placement = old ? { surfaceOp: { op: 'replace', startSeq: old.seq, endSeq: old.seq }, sourceEventSeqs: [old.seq] } : TO_HISTORY
    this.#log('system/message', { message: createSystemMessage(text) }, placement)
  }

  /**
   * @param {any} call
   * @param {{ name: string }[]} tools
   */
  #logHeader({ config, adapterDefaults, context }, tools) {
    const { session, hasLoggedHeader } = this.#agent
    const old = session.requestHeader()
    const header = canonicalHeader({ config, adapterDefaults, tools: /** @type {any} */ (tools) })
    if (hasLoggedHeader && headerEquals(old, header)) return
    const { seq } = session.append('request/header', { header, reason: hasLoggedHeader ? 'change' : old ? 'resume' : 'initial' })
    this.#agent.hasLoggedHeader = true
    session.append('request/context', { provider: config.provider, model: config.model, ...context })

    const [before, after] = [old ? (old.tools ?? []) : tools, tools].map((list) => list.map((/** @type {any} */ { name }) => name))
    const changes = (/** @type {any} */ type, /** @type {string[]} */ from, /** @type {string[]} */ except) =>
      from.filter((name) => !except.includes(name)).map((toolName) => ({ type, toolName }))
    const added = changes('tool-addition', after, before)
    const content = [...added, ...changes('tool-removal', before, after)]
    if (content.length === 0) return
    const message = createDeveloperMessage({ source: /** @type {any} */ ({ kind: 'tool-registry' }), content })
    this.#log('developer/message', { message, ...(added.length > 0 && { headerSeq: seq }) }, TO_HISTORY)
  }

  /**
   * Makes one model call, and logs it: as a message if it has an answer, even one that was stopped, and else as an attempt.
   * @param {any} call
   * @param {any[]} tools
   */
  async #attempt(call, tools) {
    const { session, dispatch } = this.#agent
    const signal = this.#signal
    const request = { ...call.config, messages: session.deriveMessages(), toolHistory: session.toolHistory(), tools, sessionId: session.id, signal }
    const [answer, recording, attemptId] = [new BlockAssembler(), new AssistantStreamAccumulator(), randomUUID()]
    const publish = (/** @type {object} */ frame) => dispatch.emit('agent/assistant-stream', { frame: { attemptId, ...frame } })
    let [index, isWhole] = [0, false]
    publish({ type: 'start', ...this.#position })
    try {
      for await (const chunk of call.stream(markAgentLoopRequest(Object.freeze(request)))) {
        signal.throwIfAborted()
        const timed = recording.push({ time: Date.now(), chunk })
        answer.push(timed.chunk)
        publish({ type: 'chunk', index: index++, ...timed })
      }
      signal.throwIfAborted()
      isWhole = !('failure' in answer.finish)
      return answer
    } finally {
      const stream = recording.snapshot()
      const content = isWhole ? answer.blocks() : signal.aborted ? answer.interruptedBlocks() : []
      const { usage, replayState } = answer
      const source = { provider: request.provider, model: request.model, ...(replayState && { replayState }) }
      const details = { stream, ...(usage && { usage }), ...(!isWhole && { interrupted: true }) }
      const { type, seq } = isWhole || content.length > 0
        ? this.#log('assistant/message', { message: createAssistantMessage({ content, source }), ...details }, TO_HISTORY)
        : this.#log('assistant/attempt', { stream })
      publish({ type: 'end', index, outcome: { kind: 'committed', eventType: type, seq } })
    }
  }

  /**
   * Runs the calls in order. Those that follow each other and allow it run together, and their results are logged in order.
   * @param {ToolCallBlock[]} blocks
   */
  async #runCalls(blocks) {
    const { tools } = this.#loop
    let isConcluded = blocks.length === 0
    /** @type {{ callId: any, seq: number, running: Promise<any> }[]} */
    const started = []
    const finishStarted = async () => {
      for (const { callId, seq, running } of started.splice(0)) {
        const { content, isError, error, additionalContexts = [], concludesTurn } = await running
        const message = createToolResultMessage({ callId, content, isError })
        this.#log('tool/result', { message, ...(error?.info && { error: error.info }) }, { ...TO_HISTORY, sourceEventSeqs: [seq] })
        for (const context of additionalContexts) this.#agent.inbox.append('next-step', context)
        isConcluded ||= concludesTurn
      }
    }
    for (const { id: callId, name, arguments: text } of blocks) {
      const call = { callId, name, arguments: parseArguments(text), agent: this.#agent, signal: this.#signal }
      const isExclusive = tools.executionMode(call).kind !== 'parallel'
      if (isExclusive) await finishStarted()
      started.push({ callId, seq: this.#log('tool/call', { callId, name, arguments: text }).seq, running: tools.execute(call) })
      if (isExclusive) await finishStarted()
    }
    await finishStarted()
    return isConcluded ? 'completed' : undefined
  }

  /** @type {(type: string, data?: object, placement?: object) => any} */
  #log(type, data, placement) {
    return this.#agent.session.append(type, { ...this.#position, ...data }, placement)
  }

  /**
   * Lets the plugins decide something.
   * @type {(event: string, details: object, usual?: unknown) => Promise<any>}
   */
  async #ask(event, details, usual) {
    const decision = await this.#agent.dispatch.waterfall(event, { ...this.#position, ...details, signal: this.#signal }, async () => usual)
    this.#signal.throwIfAborted()
    return decision
  }
}

/**
 * Arguments that are not JSON reach the tool as text.
 * @param {string} text
 */
function parseArguments(text) {
  try {
    return JSON.parse(text || '{}')
  } catch {
    return text
  }
}
