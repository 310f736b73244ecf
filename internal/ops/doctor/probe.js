// A plugin for a scratch DSH. It sets two repeating reminders, writes what came of each, and ends DSH.

import { writeFileSync } from 'node:fs'

/** @import { Context } from '@deepseek-ai/cordis' */

/** A failed boot fails the probe too. This is the time that DSH has to give its own, better reason. */
const BOOT_FAILURE_MS = 2_000

export const inject = ['agents', 'tools']

/**
 * @param {Context} ctx
 * @param {{ seconds: number[], output: string }} config
 */
export function apply(ctx, config) {
  // Not awaited: the probe waits for DSH's boot, which waits for this function.
  probe(ctx, config).then(
    () => process.exit(0),
    (error) =>
      setTimeout(() => {
        process.stderr.write(`${error}\n`)
        process.exit(1)
      }, BOOT_FAILURE_MS),
  )
}

/**
 * DSH's ids are branded strings, which only its own packages can make, so its types are set aside here.
 * @param {any} ctx
 * @param {{ seconds: number[], output: string }} config
 */
async function probe(ctx, { seconds, output }) {
  await ctx.get('loader').await()
  const { agent } = await ctx.agents.create({
    sessionId: 'doctor',
    meta: { cwd: process.cwd() },
    agentOptions: { provider: 'none', model: 'none' },
  })
  const outcomes = []
  for (const every of seconds) {
    const result = await ctx.tools.execute({
      callId: `call_${every}`,
      name: 'schedule_create',
      arguments: { prompt: 'doctor', every_seconds: every },
      agent,
      signal: new AbortController().signal,
    })
    outcomes.push({ set: Boolean(result.value?.id), text: result.content[0]?.text ?? '' })
  }
  writeFileSync(output, JSON.stringify(outcomes))
}
