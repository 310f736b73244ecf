// Serves DSH's web_search when there is no key for DeepSeek's search.

import { searchProviders } from './compat/llm.js'
import { describeSession } from './session.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import {} from '@deepseek-ai/dsh-web' */
/** @import { Bridge } from './bridge.js' */

/**
 * DSH uses one search provider and has no fallback, so the profile names ours, which tries DeepSeek's first.
 * @param {Context} ctx
 * @param {Bridge} bridge
 */
export function mountSearch(ctx, bridge) {
  ctx.inject(['web'], ({ web }) => {
    web.registerSearchProvider({
      id: 'subgate',
      available: () => true,
      async search(request, signal) {
        const agent = ctx.agents.currentInitiator()
        for (const other of searchProviders(ctx).filter((provider) => provider.id.startsWith('deepseek') && provider.available())) {
          try {
            return await other.search(request, signal)
          } catch (error) {
            // Without a key, DeepSeek's provider has sent no request.
            if (Object(error).code !== 'WEB_PROVIDER_CREDENTIAL_MISSING') throw error
          }
        }
        if (!agent) throw new Error("subgate searches only for an agent's call, as it must know whose plan that spends")
        return bridge.call('provider/search', { session: await describeSession(ctx, agent.session), query: request.query }, { signal })
      },
    })
  })
}
