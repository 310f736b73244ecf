// The one alert that the bridge process can't send: that it can't start.

import { execFile } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { homedir } from 'node:os'
import { resolve } from 'node:path'
import { promisify } from 'node:util'
import { log } from './bridge.js'
import { messageOf } from './rpc.js'

const ALERT_TIMEOUT_MS = 30_000
const ALERT_PAUSE_MS = 86_400_000
/** The file in which `subgate watch` lists the homes that it reports on, as JSON Lines. */
const COVERAGE_FILE = '/var/lib/subgate-watch/coverage.json'

const agent = process.env.USER ?? String(process.getuid?.())

let alertedAt = 0

/**
 * Logs text, and sends it as an alert unless one went out within a day or the machine's watcher sends it.
 * @param {{ alertCommand?: string } | undefined} config the profile row's
 * @param {string} text
 */
export function reportOutage(config, text) {
  log(`notice: ${text}`)
  const command = config?.alertCommand ?? process.env.DSH_ALERT_CMD
  if (!command || Date.now() - alertedAt < ALERT_PAUSE_MS || isWatched(command)) return
  alertedAt = Date.now()
  send(command, `subgate: ${agent}: ${text}`).catch((error) => {
    alertedAt = 0
    log(`alert failed: ${messageOf(error)}`)
  })
}

/**
 * Reports whether the machine's watcher runs this alert command for this DSH's home.
 * @param {string} command
 */
function isWatched(command) {
  const home = resolve((process.env.DSH_HOME?.trim() || '~/.dsh').replace(/^~(?=\/|$)/, homedir()))
  try {
    const changes = readFileSync(COVERAGE_FILE, 'utf8').trim().split('\n').map((line) => JSON.parse(line))
    return changes.findLast((change) => change.key === `home/${home}`)?.value === command
  } catch {
    return false // There is no watcher.
  }
}

/**
 * @param {string} command
 * @param {string} text
 */
async function send(command, text) {
  const env = { ...process.env, SUBGATE_ALERT_KIND: 'dsh-down', SUBGATE_ALERT_SEVERITY: 'urgent', SUBGATE_ALERT_AGENT: agent }
  await promisify(execFile)(command, [text], { timeout: ALERT_TIMEOUT_MS, env })
  log(`alert sent: ${JSON.stringify(text)}`)
}
