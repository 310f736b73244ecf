// DSH's provider "subgate". Package adapter answers its requests.

import { log } from './bridge.js'
import { codedError, completeAdapter } from './compat/llm.js'
import { mountDescriptor } from './descriptor.js'
import { codes } from './limits-terms.js'
import { messageOf } from './rpc.js'
import { mountSearch } from './search.js'
import { bridgeFailure, Steps } from './steps.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { LlmAdapter, LlmModelInfo, ResolvedRetryPolicy } from '@deepseek-ai/dsh-llm' */
/** @import { Bridge } from './bridge.js' */
/** @import { ListedModel, ModelList } from './contract/provider.js' */

export const PROVIDER = 'subgate'
/** The provider that sessions name if they began on dsh-subscription-adapter. */
export const OLD_PROVIDER = 'claude-oauth'

/**
 * DSH retries a transient failure for half a minute, or after as long as the vendor asks, up to two minutes.
 * @type {ResolvedRetryPolicy}
 */
const RETRIES = {
  mode: 'normal',
  maxRetries: 5,
  initialDelayMs: 1_000,
  maxDelayMs: 120_000,
  jitterRatio: 0.1,
  retryableCodes: codes.retriedByDSH,
}

/**
 * @param {Context} ctx
 * @param {Bridge} bridge
 */
export function mountProvider(ctx, bridge) {
  const adapter = completeAdapter(newAdapter(bridge, new Steps(ctx, bridge)))
  ctx.llm.registerAdapter([PROVIDER], adapter)
  const settled = standInForOldAdapter(ctx, adapter).catch((error) => log(`sessions on ${OLD_PROVIDER} are not served: ${messageOf(error)}`))
  // A channel may pass on a message that was waiting while DSH is still starting.
  ctx.on('agent/pre-step', async ({ agent }, next) => {
    if ([agent.options.provider, agent.session.requestHeader()?.config.provider].includes(OLD_PROVIDER)) await settled
    return next()
  })
  mountDescriptor(ctx, bridge)
  mountSearch(ctx, bridge)

  bridge.handle('provider/readImage', async (wanted, signal) => {
    const attachments = ctx.get('attachments')
    if (!attachments) throw new Error('this profile has no attachment store')
    const { ref, data } = await attachments.readImage(wanted, signal)
    return { ref, data: Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString('base64') }
  })
}

/**
 * @param {Bridge} bridge
 * @param {Steps} steps
 * @returns {import('./compat/llm.js').BasicAdapter}
 */
function newAdapter(bridge, steps) {
  /** @type {ModelList | undefined} */
  let listed
  async function list() {
    try {
      return (listed = await bridge.call('provider/models'))
    } catch (error) {
      if (listed) return listed
      throw await codedError('LlmError', bridgeFailure(error))
    }
  }

  return {
    providerInfo: (id) => ({ id, name: id }),
    providerRetryPolicy: () => RETRIES,
    listModels: async (provider) => (provider === PROVIDER ? (await list()).models.map((model) => describeModel(provider, model)) : []),
    async resolveModel(provider, id) {
      const { models, contextWindow, efforts } = listed ?? (await list())
      const model = models.find((other) => other.id === id) ?? { id, name: id }
      const reasoning = { efforts: efforts.map((effort) => ({ id: effort, name: effort })) }
      return { ...describeModel(provider, model), context: { contextWindow }, reasoning }
    },
    stream: (request) => steps.stream(request),
  }
}

/**
 * @param {string} provider
 * @param {ListedModel} model
 * @returns {LlmModelInfo}
 */
function describeModel(provider, model) {
  return { provider, ...model, inputModalities: ['text', 'image'] }
}

/**
 * Serves what dsh-subscription-adapter did, unless the profile still has it. That is known only
 * once every plugin has started: if we came first, it would fail, and DSH's boot with it.
 * @param {Context} ctx
 * @param {LlmAdapter} adapter
 */
async function standInForOldAdapter(ctx, adapter) {
  await ctx.get('loader')?.await()
  if (ctx.llm.listProviders().some(({ id }) => id === OLD_PROVIDER)) return
  ctx.llm.registerAdapter([OLD_PROVIDER], adapter)
  // Before /new, the Telegram channel asks whether a new session could get an old one's memory.
  // It can't: the gateway serves a conversation only the history that DSH sends.
  if (!ctx.get('conversationIdentity')) ctx.provide('conversationIdentity', { version: 2, check: async () => ({ ok: true }) })
}
