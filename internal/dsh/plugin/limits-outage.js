// The one notice that the bridge process can't write: of a wake-up that was stopped because it is down.

import { execFile } from 'node:child_process'
import { randomUUID } from 'node:crypto'
import { mkdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { log } from './bridge.js'
import { messageOf } from './rpc.js'

const ALERT_TIMEOUT_MS = 30_000
const ALERT_PAUSE_MS = 86_400_000

/**
 * When the last alert about each session went out.
 * @type {Map<string, number>}
 */
const alertedAt = new Map()

/**
 * @param {{ heartbeatNoticeDir?: string, alertCommand?: string } | undefined} config the profile row's
 * @param {string} session
 * @param {string} text the wake-up's
 * @param {string} cause
 */
export async function reportLostWakeUp(config, session, text, cause) {
  const { heartbeatNoticeDir, alertCommand = process.env.DSH_ALERT_CMD } = config ?? {}
  const headline = `A wake-up of session ${JSON.stringify(session)} was stopped, as the limits can't be checked: ${cause}.`
  log(`notice: ${headline} Its text: ${JSON.stringify(text)}`)
  if (heartbeatNoticeDir) {
    await save(heartbeatNoticeDir, `${headline}\n\n${text}\n`).catch((error) => log(`the notice could not be saved: ${messageOf(error)}`))
  }
  if (alertCommand && Date.now() - (alertedAt.get(session) ?? 0) >= ALERT_PAUSE_MS) {
    alertedAt.set(session, Date.now())
    alert(alertCommand, `subgate: ${headline} Its text is in DSH's log.`).catch((error) => {
      alertedAt.delete(session)
      log(`alert failed: ${messageOf(error)}`)
    })
  }
}

/**
 * @param {string} folder
 * @param {string} text
 */
async function save(folder, text) {
  const name = `${new Date().toISOString().replaceAll(/[-:]/g, '')}-stopped-${randomUUID().slice(0, 6)}.txt`
  await mkdir(folder, { recursive: true, mode: 0o750 })
  await writeFile(join(folder, name), text, { mode: 0o640 })
}

/**
 * @param {string} command
 * @param {string} text
 */
async function alert(command, text) {
  await promisify(execFile)(command, [text], { timeout: ALERT_TIMEOUT_MS })
  log(`alert sent: ${JSON.stringify(text)}`)
}

/** When the last alert about an outage went out. */
let outageAlertedAt = 0

/**
 * Tells the owner, at most once a day, that the bridge process can't start. Only this can't be left to that process.
 * @param {{ alertCommand?: string } | undefined} config the profile row's
 * @param {string} text
 */
export function reportOutage(config, text) {
  log(`notice: ${text}`)
  const command = config?.alertCommand ?? process.env.DSH_ALERT_CMD
  if (!command || Date.now() - outageAlertedAt < ALERT_PAUSE_MS) return
  outageAlertedAt = Date.now()
  alert(command, `subgate: ${process.env.USER ?? process.getuid?.()}: ${text}`).catch((error) => {
    outageAlertedAt = 0
    log(`alert failed: ${messageOf(error)}`)
  })
}
