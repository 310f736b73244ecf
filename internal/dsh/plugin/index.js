// subgate's plugin for DeepSeek Harness. It only translates: `subgate bridge` makes every decision.

import { Bridge } from './bridge.js'
import { mountCommand } from './command.js'
import { mountLimits } from './limits.js'
import { mountProvider } from './provider.js'
import { mountSessions } from './session.js'
import { mountTools } from './tools.js'

/** @import { Context } from '@deepseek-ai/cordis' */

export const name = 'subgate'
export const inject = ['agents', 'llm', 'tools']

/**
 * @param {Context} ctx
 * @param {Record<string, unknown> | undefined} config
 */
export async function apply(ctx, config) {
  const bridge = new Bridge(config)
  ctx.effect(() => () => bridge.stop())
  mountSessions(ctx, bridge)
  mountProvider(ctx, bridge)
  mountLimits(ctx, bridge)
  mountCommand(ctx, bridge)
  // A bridge that can't start has logged why. Each later use of it fails, but DSH still starts.
  await bridge.connect().catch(() => {})
  await mountTools(ctx, bridge)
}
