// The bridge process: started with DSH, and started again if it dies or stops answering.

import { spawn } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { basename } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
import { Connection, messageOf } from './rpc.js'

/** @import { Arguments, BridgeCall, BridgeNotification, CallOptions, Handler, PluginMethod, Result } from './contract/methods.js' */
/** @import { Handlers } from './rpc.js' */

const START_TIMEOUT_MS = 30_000
const STOP_TIMEOUT_MS = 2_000
const PING_INTERVAL_MS = 5_000
const MISSED_PINGS = 4
const FIRST_RESTART_MS = 1_000
const LAST_RESTART_MS = 300_000

export class Bridge {
  #config
  #stopped = false
  /** @type {Handlers} */
  #handlers = new Map()
  /** @type {Promise<Connection> | undefined} */
  #connection
  /** Resolves when the last process has ended, and so has freed its port. */
  #ended = Promise.resolve()
  /** Grows while processes fail to start or die young. A use of the bridge doesn't wait for it. */
  #restartMs = FIRST_RESTART_MS
  /** @type {NodeJS.Timeout | undefined} */
  #restart

  /** @param {Record<string, unknown> | undefined} config the profile row's, which only the bridge process reads */
  constructor(config) {
    this.#config = config
  }

  /**
   * Answers the calls, or receives the notifications, that the bridge process sends as method.
   * @template {PluginMethod} M
   * @param {M} method
   * @param {Handler<M>} handler
   */
  handle(method, handler) {
    this.#handlers.set(method, handler)
  }

  /**
   * Calls the bridge process. It rejects with the reason if the process can't start or dies.
   * @template {BridgeCall} M
   * @param {M} method
   * @param {Arguments<M, CallOptions<M>>} rest
   * @returns {Promise<Result<M>>}
   */
  async call(method, ...rest) {
    return (await this.connect()).call(method, ...rest)
  }

  /**
   * Notifies the bridge process, in order with calls. If it is down, nothing is sent.
   * @template {BridgeNotification} M
   * @param {M} method
   * @param {Arguments<M>} rest
   */
  notify(method, ...rest) {
    this.#connection?.then((connection) => connection.notify(method, ...rest)).catch(() => {})
  }

  /**
   * Returns the connection to the running process, or to a new one.
   * @returns {Promise<Connection>}
   */
  connect() {
    if (this.#connection) return this.#connection
    if (this.#stopped) return Promise.reject(new Error('the plugin has stopped'))
    const forget = (/** @type {unknown} */ reason) => {
      this.#connection = undefined
      if (this.#stopped) return
      log(messageOf(reason))
      this.#restart = setTimeout(() => this.connect().catch(() => {}), this.#restartMs).unref()
      this.#restartMs = Math.min(2 * this.#restartMs, LAST_RESTART_MS)
    }
    clearTimeout(this.#restart)
    this.#connection = this.#start()
    this.#connection.then(({ closed }) => closed.addEventListener('abort', () => forget(closed.reason)), forget)
    return this.#connection
  }

  /** Lets the open calls finish, for a short while, and ends the process. */
  async stop() {
    this.#stopped = true
    const connection = await this.#connection?.catch(() => undefined)
    await Promise.race([connection?.settled(), delay(STOP_TIMEOUT_MS, undefined, { ref: false })])
    connection?.close(new Error('the plugin has stopped'))
    await this.#ended
  }

  async #start() {
    await this.#ended
    const { binary, digest } = JSON.parse(readFileSync(new URL('installed.json', import.meta.url), 'utf8'))
    const child = spawn(binary, ['bridge'], { stdio: ['pipe', 'pipe', 'inherit'] })
    const connection = new Connection(child.stdout, child.stdin, this.#handlers)
    // A write to a dead process fails, and 'close' gives the reason.
    child.stdin.on('error', () => {})
    child.on('error', (error) => connection.close(new Error(`${error.message}; run \`subgate dsh install\` again`)))
    this.#ended = new Promise((resolve) => {
      child.on('close', (status, signal) => {
        connection.close(new Error(`the bridge process ended with ${signal ?? `exit status ${status}`}`))
        resolve()
      })
    })
    connection.closed.addEventListener('abort', () => setTimeout(() => child.kill('SIGKILL'), STOP_TIMEOUT_MS).unref())
    try {
      const profile = basename(fileURLToPath(new URL('..', import.meta.url)))
      const params = { config: this.#config, digest, profile, program: process.argv[1] ?? '' }
      await connection.call('host/start', params, { signal: AbortSignal.timeout(START_TIMEOUT_MS) })
      this.#watch(connection)
      return connection
    } catch (cause) {
      const error = new Error(`the bridge process can't start: ${messageOf(cause)}`, { cause })
      connection.close(error)
      throw error
    }
  }

  /**
   * Closes a connection whose process has stopped answering. It counts ticks, not time,
   * so that a pause of DSH itself, or of the machine, is not taken for one.
   * @param {Connection} connection
   */
  #watch(connection) {
    let missed = 0
    const answered = () => {
      missed = 0
      this.#restartMs = FIRST_RESTART_MS
    }
    const timer = setInterval(() => {
      if (missed++ < MISSED_PINGS) connection.call('host/ping').then(answered, () => {})
      else connection.close(new Error(`the bridge process has not answered for ${(MISSED_PINGS * PING_INTERVAL_MS) / 1000} s`))
    }, PING_INTERVAL_MS).unref()
    connection.closed.addEventListener('abort', () => clearInterval(timer))
  }
}

/**
 * Writes a line to DSH's stderr, where the bridge process logs too.
 * @param {string} message
 */
export function log(message) {
  process.stderr.write(`subgate: ${message}\n`)
}
