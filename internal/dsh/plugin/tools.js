// The DSH tools whose bodies run in the bridge process.

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { Bridge } from './bridge.js' */

/**
 * Must not reject, which would stop DSH's boot.
 * @param {Context} ctx
 * @param {Bridge} bridge
 */
export async function mountTools(ctx, bridge) {
  void [ctx, bridge]
}
