// Stores each session as a file of JSON lines: its header, and then its events. A session has one writer among all processes.

import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { appendFileSync, existsSync, mkdirSync, readdirSync, readFileSync, renameSync, statSync, truncateSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { dirname, join } from 'node:path'
import { SessionAlreadyExistsError, SessionAlreadyOwnedError, SessionPersistenceNotFoundError, validateStoredEvents } from '@deepseek-ai/dsh-session-persistence'

/** How long an event may stay in memory if nobody asks for a flush. A kill loses those that do. */
const BATCH_MS = 200

/**
 * @param {any} ctx
 * @param {{ root: string }} config
 */
export function apply(ctx, { root }) {
  const folder = join(root, 'project')
  const fileOf = (/** @type {string} */ id) => join(folder, encodeURIComponent(id), 'session.v4.jsonl')
  /** @type {Map<string, Writer>} */
  const writers = new Map()

  ctx.on('session/created', (/** @type {any} */ session) => writers.get(session.id)?.follow(session))
  ctx.on('session/event', (/** @type {any} */ { id }) => writers.get(id)?.flushSoon())
  ctx.on('session/flush', (/** @type {any} */ { id }) => writers.get(id)?.flush())

  /** @param {Log} log */
  function handleOf(log, close = async () => {}) {
    const read = async (offset = 0, length = Infinity) => ({ events: validate(log).slice(offset, offset + length), eventState: 'detached' })
    return { id: log.header.id, header: log.header, inheritedEventCount: log.inheritedEventCount, read, close }
  }

  /** @type {(id: any, load: () => Log) => Promise<unknown>} */
  async function own(id, load) {
    const unlock = await lock(fileOf(id)).catch(() => Promise.reject(new SessionAlreadyOwnedError(id)))
    const log = await Promise.resolve().then(load).catch((error) => (unlock(), Promise.reject(error)))
    const writer = new Writer(fileOf(id), log)
    writers.set(id, writer)
    return handleOf(log, async () => {
      if (writers.get(id) !== writer) return
      writers.delete(id)
      await writer.flush().finally(unlock)
    })
  }

  ctx.provide('sessionPersistence', {
    /** @type {(header: any, options: { inheritedEventCount?: number }) => Promise<unknown>} */
    async create(header, { inheritedEventCount = 0 }) {
      if (existsSync(fileOf(header.id))) throw new SessionAlreadyExistsError(header.id)
      return own(header.id, () => ({ header, inheritedEventCount, events: [], size: 0 }))
    },

    /** @type {(id: any, access: 'read' | 'write') => Promise<unknown>} */
    async open(id, access) {
      if (!existsSync(fileOf(id))) throw new SessionPersistenceNotFoundError(id)
      return access === 'write' ? own(id, () => readLog(fileOf(id))) : handleOf(readLog(fileOf(id)))
    },

    async list() {
      const files = (existsSync(folder) ? readdirSync(folder) : []).map((name) => fileOf(decodeURIComponent(name)))
      return files.filter(existsSync).map((file) => {
        const { size, mtimeNs } = statSync(file, { bigint: true })
        return { header: readLog(file).header, revision: `${size}:${mtimeNs}` }
      })
    },
  })
}

/**
 * A stored log, whose size is the number of bytes in its complete lines.
 * @typedef {{ header: any, inheritedEventCount: number, events: any[], size: number }} Log
 */

/**
 * @param {string} file
 * @returns {Log}
 */
function readLog(file) {
  const bytes = readFileSync(file)
  const [head, ...events] = String(bytes).split('\n').slice(0, -1).map((line) => JSON.parse(line))
  return { ...head, events, size: bytes.lastIndexOf('\n') + 1 }
}

/** @param {Log} log */
function validate({ header, events }) {
  const retired = events.find(({ type, data }) => type === 'user/message' && data.source?.kind === 'plugin')
  if (retired) throw new Error(`event ${retired.seq} of the session ${header.id} has the source kind "plugin", which this format has retired`)
  return validateStoredEvents(header, events)
}

/**
 * Takes a lock that ends with its process, and returns the function that releases it.
 * DSH calls flock, which Node lacks. The name of an abstract socket excludes others in the same way.
 * @param {string} file
 */
async function lock(file) {
  const holder = createServer().listen(`\0dshtest-${createHash('sha256').update(file).digest('hex')}`).unref()
  await once(holder, 'listening')
  return () => void holder.close()
}

/** Writes to a session's file the events that it doesn't have yet. */
class Writer {
  #file
  #log
  #storedCount
  /** @type {any} */
  #session
  /** @type {NodeJS.Timeout | undefined} */
  #timer

  /**
   * @param {string} file
   * @param {Log} log
   */
  constructor(file, log) {
    this.#file = file
    this.#log = log
    this.#storedCount = log.events.length
  }

  /** @param {any} session */
  follow(session) {
    this.#session = session
    // What a fork inherits, and the ending of an interrupted turn, are stored at once. A failure is left for the next flush.
    this.flush().catch(() => {})
  }

  flushSoon() {
    this.#timer ??= setTimeout(() => this.flush().catch(() => {}), BATCH_MS)
  }

  async flush() {
    clearTimeout(this.#timer)
    this.#timer = undefined
    /** @type {unknown[]} */
    const events = this.#session?.snapshotEvents(this.#storedCount) ?? []
    if (events.length === 0) return
    const { header, inheritedEventCount, size } = this.#log
    const text = [...(size === 0 ? [{ header, inheritedEventCount }] : []), ...events].map((line) => `${JSON.stringify(line)}\n`).join('')
    if (size === 0) {
      mkdirSync(dirname(this.#file), { recursive: true })
      writeFileSync(`${this.#file}.new`, text)
      renameSync(`${this.#file}.new`, this.#file)
    } else {
      // A crash or a full disk may have left half a line.
      truncateSync(this.#file, size)
      appendFileSync(this.#file, text)
    }
    this.#log.size += Buffer.byteLength(text)
    this.#storedCount += events.length
  }
}
