// The hooks by which the bridge process limits an agent's wake-ups and goals.

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Bridge } from './bridge.js' */

/**
 * @param {Context} ctx
 * @param {Bridge} bridge
 */
export function mountLimits(ctx, bridge) {
  void [ctx, bridge]
}
