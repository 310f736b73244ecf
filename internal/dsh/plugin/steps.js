// Carries DSH's model requests to the bridge process, and follows the calls that it hands back.

import { addAbortListener } from 'node:events'
import { Readable } from 'node:stream'
import { isDeepStrictEqual } from 'node:util'
import { plainMessage, splitPrompt } from './compat/llm.js'
import { senderName } from './compat/work.js'
import { codes } from './limits-terms.js'
import { messageOf } from './rpc.js'
import { describeSession } from './session.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import {} from '@deepseek-ai/dsh-agent' */
/** @import { GenerateOptions, Message, StreamChunk, ToolSchema, UserMessage } from '@deepseek-ai/dsh-llm' */
/** @import { Session, SessionId } from '@deepseek-ai/dsh-session' */
/** @import {} from '@deepseek-ai/dsh-tools' */
/** @import { Bridge } from './bridge.js' */
/** @import { ModelRequest, StepResult } from './contract/provider.js' */
/** @import { Connection } from './rpc.js' */

/** @typedef {{ system: string, messages: Message[], tools: ToolSchema[] | undefined }} Prompt */
/** @typedef {Pick<ModelRequest, 'session' | 'model' | 'effort' | 'purpose'>} Head */

/**
 * A session's latest step.
 * @typedef {object} Step
 * @property {number} revision
 * @property {Prompt} prompt
 * @property {Connection} connection
 * @property {Set<string>} callIds the calls that it handed back, until the turn ends
 * @property {AbortController} hangUp aborts when the gateway no longer waits for those calls
 * @property {boolean} engineToolRan whether the turn has used one of the engine's own tools, of which DSH has no record
 */

export class Steps {
  #ctx
  #bridge
  #lastRevision = 0
  /** @type {WeakMap<Session, Step>} */
  #latest = new WeakMap()

  /**
   * @param {Context} ctx
   * @param {Bridge} bridge
   */
  constructor(ctx, bridge) {
    this.#ctx = ctx
    this.#bridge = bridge

    ctx.on('session/event', (session, event) => {
      const step = event.type === 'turn/end' && this.#latest.get(session)
      if (!step) return
      step.callIds.clear()
      step.engineToolRan = false
      step.connection.notify('provider/turnEnded', session.id)
    })

    bridge.handle('provider/cancelCalls', ({ session, revision }) => {
      const step = this.#stepOf(session)
      if (step?.revision === revision) step.hangUp.abort(new Error('the gateway no longer waits for this call'))
    })
    bridge.handle('provider/engineToolRan', (session) => {
      const step = this.#stepOf(/** @type {SessionId} */ (session))
      if (step) step.engineToolRan = true
    })

    ctx.on('tools/execute', async (exec, next) => {
      const step = exec.agent && this.#latest.get(exec.agent.session)
      if (!step?.callIds.has(exec.callId)) return next()
      const upstream = exec.signal
      const { closed } = step.connection
      // A tool may show the model the reason, which must then say what became of the call.
      const onClose = addAbortListener(closed, () => step.hangUp.abort(new Error(`the call was interrupted, because ${messageOf(closed.reason)}`)))
      exec.signal = AbortSignal.any([upstream, closed.aborted ? closed : step.hangUp.signal])
      try {
        return await next()
      } finally {
        onClose[Symbol.dispose]()
        exec.signal = upstream
      }
    })
  }

  /**
   * @param {GenerateOptions} request
   * @returns {AsyncGenerator<StreamChunk>}
   */
  async *stream(request) {
    try {
      yield* this.#answer(request)
    } catch (error) {
      request.signal?.throwIfAborted()
      const failure = bridgeFailure(error)
      if (this.#stepOf(request.sessionId)?.engineToolRan) failure.code += codes.cutSuffix
      yield { type: 'finish', reason: { kind: 'error', failure } }
    }
  }

  /** @param {SessionId | undefined} id */
  #stepOf(id) {
    const agent = id && this.#ctx.agents.get(id)
    return agent ? this.#latest.get(agent.session) : undefined
  }

  /**
   * @param {GenerateOptions} request
   * @returns {AsyncGenerator<StreamChunk>}
   */
  async *#answer(request) {
    const { sessionId, model, purpose, tools, signal } = request
    const agent = sessionId ? this.#ctx.agents.get(sessionId) : this.#ctx.agents.currentInitiator()
    const session = agent ? await describeSession(this.#ctx, agent.session) : { id: sessionId ?? /** @type {SessionId} */ ('') }
    const head = { session, model, effort: request.reasoningEffort, purpose }
    const prompt = { ...splitPrompt(request), tools }
    if (agent && sessionId && tools?.length && !purpose) return yield* this.#step(agent.session, head, prompt, signal)

    // DSH gives a summary no effort, but with another than the session's it would miss the cache.
    const usual = agent?.session.requestHeader()?.config
    if (purpose === 'compaction' && usual?.model === model) head.effort ??= usual.reasoningEffort
    yield* relay(await this.#bridge.connect(), 'provider/ask', { ...head, ...changes(undefined, prompt) }, signal)
  }

  /**
   * @param {Session} session
   * @param {Head} head
   * @param {Prompt} prompt
   * @param {AbortSignal | undefined} signal
   * @returns {AsyncGenerator<StreamChunk>}
   */
  async *#step(session, head, prompt, signal) {
    const base = this.#latest.get(session)
    const last = prompt.messages.at(-1)
    // If the turn's run has died with its process, a new run could repeat the engine's tools,
    // unless a note from the limits has told the model that its last commands may have run.
    const engineToolRan = Boolean(base?.engineToolRan) && !(last && senderName(/** @type {UserMessage} */ (last)) === 'subgate')
    if (engineToolRan) base?.connection.closed.throwIfAborted()
    const connection = await this.#bridge.connect()
    /** @type {Step} */
    const step = { revision: ++this.#lastRevision, prompt, connection, callIds: new Set(), hangUp: new AbortController(), engineToolRan }
    this.#latest.set(session, step)

    const send = (/** @type {Step | undefined} */ since) =>
      relay(connection, 'provider/step', { ...head, revision: step.revision, ...changes(since, prompt) }, signal, (chunk) => {
        if (chunk.type === 'tool-call-delta') step.callIds.add(chunk.id)
      })
    const { resend } = yield* send(base)
    if (resend) yield* send(undefined)
  }
}

/**
 * Describes a request that the bridge process couldn't answer.
 * @param {unknown} error
 */
export function bridgeFailure(error) {
  return { code: codes.bridgeDown, message: `subgate: ${messageOf(error)}` }
}

/**
 * Returns what a prompt holds beyond an earlier step's. DSH reuses its frozen
 * messages, so comparing one that hasn't changed costs nothing.
 * @param {Step | undefined} base
 * @param {Prompt} prompt
 */
function changes(base, { messages, system, tools }) {
  if (!base) return { messages: messages.map(plainMessage), system, tools }
  const before = base.prompt
  let keep = 0
  while (keep < messages.length && isDeepStrictEqual(messages[keep], before.messages[keep])) keep++
  return {
    base: base.revision,
    keep,
    messages: messages.slice(keep).map(plainMessage),
    system: system === before.system ? undefined : system,
    tools: isDeepStrictEqual(tools, before.tools) ? undefined : tools,
  }
}

/**
 * Yields the chunks that come as a call's progress, and returns its result.
 * @param {Connection} connection
 * @param {'provider/step' | 'provider/ask'} method
 * @param {ModelRequest} params
 * @param {AbortSignal | undefined} signal
 * @param {(chunk: StreamChunk) => void} [observe]
 * @returns {AsyncGenerator<StreamChunk, StepResult>}
 */
async function* relay(connection, method, params, signal, observe) {
  const left = new AbortController()
  const batches = new Readable({ objectMode: true, read() {} })
  const result = connection.call(method, params, {
    signal: signal ? AbortSignal.any([signal, left.signal]) : left.signal,
    onProgress: (batch) => batches.push(batch),
  })
  const end = () => batches.push(null)
  result.then(end, end)
  try {
    for await (const batch of batches) {
      if (observe) batch.forEach(observe)
      yield* batch
    }
    return await result
  } finally {
    left.abort()
  }
}
