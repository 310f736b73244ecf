// Tells a bridge process that starts what DSH already knows, and keeps its lists of reminders and of archived sessions up to date.

import { log } from './bridge.js'
import { storedSessions } from './compat/sessions.js'
import { archivedSessions, isHeadless, storedReminders, watchStoredReminders } from './compat/work.js'
import { messageOf } from './rpc.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Bridge } from './bridge.js' */
/** @import { JobList, Kept } from './contract/limits.js' */
/** @import { FollowedSessions } from './limits-sessions.js' */

/**
 * @param {Context} ctx
 * @param {Bridge} bridge
 * @param {FollowedSessions} sessions
 * @param {() => JobList[]} jobs
 */
export function serveStartup(ctx, bridge, sessions, jobs) {
  /** @type {Kept} */
  let kept = { policy: [] }
  let remindersSent = Promise.resolve()
  let archivedSent = ''

  function sendReminders() {
    const send = async () => {
      const reminders = await storedReminders(ctx)
      if (reminders) bridge.notify('limits/reminders', reminders)
    }
    return (remindersSent = remindersSent.then(send).catch((error) => log(`DSH's reminders can't be listed: ${messageOf(error)}`)))
  }

  function sendArchived() {
    const archived = archivedSessions(ctx)
    if (archivedSent !== archived.join()) bridge.notify('limits/archived', archived)
    archivedSent = archived.join()
  }

  watchStoredReminders(ctx, () => void sendReminders())
  // The registry changes its own copy only after its store has announced the change.
  ctx.on(/** @type {any} */ ('domain/changed'), () => void setImmediate(sendArchived))

  bridge.handle('limits/keep', (next) => void (kept = next))
  bridge.handle('limits/catchUp', () => ({ kept, live: sessions.all(), jobs: jobs() }))
  bridge.handle('limits/ready', async () => {
    await ctx.get('loader')?.await()
    await bridge.connect()
    archivedSent = ''
    sendArchived()
    await sendReminders()
    return !isHeadless(ctx)
  })
  bridge.handle('limits/stored', async () => (await storedSessions(ctx)).map(({ header, revision }) => ({ id: header.id, revision: String(revision) })))
}
