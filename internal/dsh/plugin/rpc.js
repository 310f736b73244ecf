// The plugin's end of the connection that package rpc describes.

/** @import { Readable, Writable } from 'node:stream' */
/** @import { Arguments, BridgeCall, BridgeNotification, CallOptions, Result } from './contract/methods.js' */

/** @typedef {Map<string, (params: any, signal: AbortSignal) => unknown>} Handlers */
/** @typedef {{ id?: number, method?: string, params?: any, result?: unknown, error?: { code: number, message: string } }} Message */

const FAILED = -32000

export class Connection {
  #output
  #handlers
  #lastId = 0
  #ended = new AbortController()
  /** @type {Map<number | undefined, PromiseWithResolvers<any> & { onProgress?: (part: any) => void }>} */
  #outgoing = new Map()
  /** @type {Map<number, AbortController>} */
  #serving = new Map()

  /** Aborts, with the reason, when the connection closes. */
  closed = this.#ended.signal

  /**
   * @param {Readable} input
   * @param {Writable} output
   * @param {Handlers} handlers
   */
  constructor(input, output, handlers) {
    this.#output = output
    this.#handlers = handlers
    // Not node:readline, which also breaks lines at U+2028, a character that JSON leaves bare.
    let partial = ''
    input.setEncoding('utf8').on('data', (/** @type {string} */ text) => {
      const lines = text.split('\n')
      lines[0] = partial + lines[0]
      partial = lines.pop() ?? ''
      try {
        for (const line of lines) this.#receive(JSON.parse(line))
      } catch (error) {
        this.close(new Error(`the bridge process sent what the plugin can't read: ${messageOf(error)}`))
      }
    })
  }

  /**
   * @template {BridgeCall} M
   * @param {M} method
   * @param {Arguments<M, CallOptions<M>>} rest
   * @returns {Promise<Result<M>>}
   */
  async call(method, ...rest) {
    const [params, { signal, onProgress } = {}] = rest
    this.closed.throwIfAborted()
    signal?.throwIfAborted()
    const id = ++this.#lastId
    const call = { ...Promise.withResolvers(), onProgress }
    const cancel = () => {
      this.#send({ method: '$/cancel', params: { id } })
      call.reject(signal?.reason)
    }
    this.#send({ id, method, params })
    this.#outgoing.set(id, call)
    signal?.addEventListener('abort', cancel)
    try {
      return await call.promise
    } finally {
      signal?.removeEventListener('abort', cancel)
      this.#outgoing.delete(id)
    }
  }

  /**
   * @template {BridgeNotification} M
   * @param {M} method
   * @param {Arguments<M>} rest
   */
  notify(method, ...rest) {
    this.#send({ method, params: rest[0] })
  }

  /** Resolves when the calls that are now open have ended. */
  async settled() {
    await Promise.allSettled([...this.#outgoing.values()].map((call) => call.promise))
  }

  /**
   * Hangs up, and fails every open call with the reason.
   * @param {Error} reason
   */
  close(reason) {
    this.#ended.abort(reason)
    this.#output.end()
    for (const call of this.#outgoing.values()) call.reject(this.closed.reason)
    for (const served of this.#serving.values()) served.abort(this.closed.reason)
  }

  /** @param {Message} message */
  #send(message) {
    if (!this.closed.aborted) this.#output.write(`${JSON.stringify({ jsonrpc: '2.0', ...message })}\n`)
  }

  /** @param {Message} message */
  #receive({ id, method, params, result, error }) {
    if (method === '$/cancel') this.#serving.get(params.id)?.abort()
    else if (method === '$/progress') this.#outgoing.get(params.id)?.onProgress?.(params.value)
    else if (method && id) void this.#answer(id, method, params)
    else if (method) this.#handlers.get(method)?.(params, this.closed)
    else if (error) this.#outgoing.get(id)?.reject(new Error(error.message))
    else this.#outgoing.get(id)?.resolve(result)
  }

  /**
   * @param {number} id
   * @param {string} method
   * @param {unknown} params
   */
  async #answer(id, method, params) {
    const served = new AbortController()
    this.#serving.set(id, served)
    try {
      const handle = this.#handlers.get(method)
      if (!handle) throw new Error(`there is no method "${method}"`)
      this.#send({ id, result: (await handle(params, served.signal)) ?? null })
    } catch (error) {
      this.#send({ id, error: { code: FAILED, message: messageOf(error) } })
    } finally {
      this.#serving.delete(id)
    }
  }
}

/**
 * @param {unknown} error
 * @returns {string}
 */
export function messageOf(error) {
  return error instanceof Error ? error.message : String(error)
}
