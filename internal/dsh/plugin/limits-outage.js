// The one alert that the bridge process can't send: that it can't start.

import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import { log } from './bridge.js'
import { messageOf } from './rpc.js'

const ALERT_TIMEOUT_MS = 30_000
const ALERT_PAUSE_MS = 86_400_000

let alertedAt = 0

/**
 * Logs text, and sends it as an alert unless one went out within a day.
 * @param {{ alertCommand?: string } | undefined} config the profile row's
 * @param {string} text
 */
export function reportOutage(config, text) {
  log(`notice: ${text}`)
  const command = config?.alertCommand ?? process.env.DSH_ALERT_CMD
  if (!command || Date.now() - alertedAt < ALERT_PAUSE_MS) return
  alertedAt = Date.now()
  send(command, `subgate: ${process.env.USER ?? process.getuid?.()}: ${text}`).catch((error) => {
    alertedAt = 0
    log(`alert failed: ${messageOf(error)}`)
  })
}

/**
 * @param {string} command
 * @param {string} text
 */
async function send(command, text) {
  await promisify(execFile)(command, [text], { timeout: ALERT_TIMEOUT_MS })
  log(`alert sent: ${JSON.stringify(text)}`)
}
