// A plugin that makes DSH follow the benchmark's clock, as clock.go does for subgate.
// Only Date.now and the long timers follow it, so that no timeout fires when the clock jumps.

import { once } from 'node:events'
import { connect } from 'node:net'
import { createInterface } from 'node:readline'

const LONG_TIMER_MS = 60_000

export async function apply() {
  const real = { now: Date.now, setTimeout, clearTimeout }
  let ahead = 0
  /** @type {Map<NodeJS.Timeout, { deadline: number, fire: () => void }>} */
  const pending = new Map()
  /** @type {number[]} */
  const deadlines = []

  Date.now = () => real.now() + ahead
  Object.assign(globalThis, {
    /** @type {(callback: (...args: unknown[]) => void, ms?: number, ...args: unknown[]) => NodeJS.Timeout} */
    setTimeout(callback, ms = 0, ...args) {
      if (ms < LONG_TIMER_MS) return real.setTimeout(callback, ms, ...args)
      const fire = () => {
        clearTimeout(timer)
        callback(...args)
      }
      const timer = real.setTimeout(fire, ms)
      pending.set(timer, { deadline: Date.now() + ms, fire })
      deadlines.push(Date.now() + ms)
      return timer
    },
    /** @param {NodeJS.Timeout} timer */
    clearTimeout(timer) {
      pending.delete(timer)
      real.clearTimeout(timer)
    },
  })

  const [host, port] = String(process.env.SUBGATE_BENCH_CLOCK).split(':')
  const socket = connect({ host, port: Number(port), noDelay: true }).unref()
  const lines = createInterface({ input: socket }).on('line', (line) => {
    ahead = Number(line)
    for (const { deadline, fire } of pending.values()) if (deadline <= Date.now()) fire()
    socket.write(JSON.stringify(deadlines.splice(0).map(Math.round)) + '\n')
  })
  await once(lines, 'line')
}
