// Registers the command /subgate, which shows the plan and this session's agenda, and pauses or resumes the agent.

import { messageOf } from './rpc.js'
import { describeSession } from './session.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import {} from '@deepseek-ai/dsh-commands' */
/** @import { Bridge } from './bridge.js' */

/**
 * @param {Context} ctx
 * @param {Bridge} bridge
 */
export function mountCommand(ctx, bridge) {
  // A profile need not have commands, and the rest of the plugin must not wait for them.
  ctx.inject(['commands'], ({ commands }) => {
    commands.register({
      name: 'subgate',
      description: "show the plan and this session's agenda, or pause unattended work",
      input: { hint: '[pause|pause 2h|resume]' },
      async handler({ agent, rawInput, signal }) {
        try {
          const session = await describeSession(ctx, agent.session)
          const { text, failed } = await bridge.call('command/run', { session, text: rawInput }, { signal })
          return { kind: failed ? 'error' : 'success', text }
        } catch (error) {
          return { kind: 'error', text: `subgate can't answer: ${messageOf(error)}` }
        }
      },
    })
  })
}
