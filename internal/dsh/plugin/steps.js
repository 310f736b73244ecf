// Carries DSH's model requests to the bridge process, and follows the calls that it hands back.

import { Readable } from 'node:stream'
import { isDeepStrictEqual } from 'node:util'
import { describeSession } from './session.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import {} from '@deepseek-ai/dsh-agent' */
/** @import { GenerateOptions, StreamChunk } from '@deepseek-ai/dsh-llm' */
/** @import { Session, SessionId } from '@deepseek-ai/dsh-session' */
/** @import {} from '@deepseek-ai/dsh-tools' */
/** @import { Bridge } from './bridge.js' */
/** @import { Connection } from './rpc.js' */

/**
 * A session's latest step.
 * @typedef {object} Step
 * @property {number} revision
 * @property {GenerateOptions} request
 * @property {Connection} connection
 * @property {string} [callId] the call that it handed back, until the turn ends
 * @property {AbortController} hangUp aborts when the gateway no longer waits for that call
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
      delete step.callId
      step.connection.notify('provider/turnEnded', session.id)
    })

    bridge.handle('provider/cancelCall', (/** @type {{ session: SessionId, revision: number }} */ { session, revision }) => {
      const agent = ctx.agents.get(session)
      const step = agent && this.#latest.get(agent.session)
      if (step?.revision === revision) step.hangUp.abort(new Error('the gateway no longer waits for this call'))
    })

    ctx.on('tools/execute', async (exec, next) => {
      const step = exec.agent && this.#latest.get(exec.agent.session)
      if (step?.callId !== exec.callId) return next()
      const upstream = exec.signal
      exec.signal = AbortSignal.any([upstream, step.hangUp.signal, step.connection.closed])
      try {
        return await next()
      } finally {
        exec.signal = upstream
      }
    })
  }

  /**
   * @param {GenerateOptions} request
   * @returns {AsyncGenerator<StreamChunk>}
   */
  async *stream(request) {
    const agent = request.sessionId ? this.#ctx.agents.get(request.sessionId) : this.#ctx.agents.currentInitiator()
    const session = agent ? await describeSession(this.#ctx, agent.session) : { id: request.sessionId }
    const head = { session, model: request.model, effort: request.reasoningEffort }
    if (agent && request.sessionId && request.tools?.length && !request.purpose) {
      yield* this.#step(agent.session, request, head)
    } else {
      const params = { ...head, system: request.system, messages: request.messages }
      yield* relay(await this.#bridge.connect(), 'provider/ask', params, request.signal)
    }
  }

  /**
   * @param {Session} session
   * @param {GenerateOptions} request
   * @param {object} head
   * @returns {AsyncGenerator<StreamChunk>}
   */
  async *#step(session, request, head) {
    const base = this.#latest.get(session)
    // A turn's run lives in the process that handed back its call.
    if (base?.callId) base.connection.closed.throwIfAborted()
    const connection = await this.#bridge.connect()
    /** @type {Step} */
    const step = { revision: ++this.#lastRevision, request, connection, hangUp: new AbortController() }
    this.#latest.set(session, step)

    const send = (/** @type {Step | undefined} */ since) =>
      relay(connection, 'provider/step', { ...head, revision: step.revision, ...changes(since, request) }, request.signal, (chunk) => {
        if (chunk.type === 'tool-call-delta') step.callId = chunk.id
      })
    const { resend } = yield* send(base)
    if (resend) yield* send(undefined)
  }
}

/**
 * Returns what a request holds beyond an earlier step's. DSH reuses its frozen
 * messages, so comparing one that hasn't changed costs nothing.
 * @param {Step | undefined} base
 * @param {GenerateOptions} request
 */
function changes(base, { messages, system = '', tools }) {
  if (!base) return { messages, system, tools }
  const before = base.request
  let keep = 0
  while (keep < messages.length && isDeepStrictEqual(messages[keep], before.messages[keep])) keep++
  return {
    base: base.revision,
    keep,
    messages: messages.slice(keep),
    system: system === (before.system ?? '') ? undefined : system,
    tools: isDeepStrictEqual(tools, before.tools) ? undefined : tools,
  }
}

/**
 * Yields the chunks that come as a call's progress, and returns its result.
 * @param {Connection} connection
 * @param {string} method
 * @param {object} params
 * @param {AbortSignal | undefined} signal
 * @param {(chunk: StreamChunk) => void} [observe]
 * @returns {AsyncGenerator<StreamChunk, { resend?: boolean }>}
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
