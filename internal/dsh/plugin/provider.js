// DSH's provider "subgate". Package adapter answers its requests.

import { messageOf } from './rpc.js'
import { Steps } from './steps.js'

/** @import { Context } from '@deepseek-ai/cordis' */
/** @import { ImageAttachmentRef } from '@deepseek-ai/dsh-attachment' */
/** @import { GenerateOptions, LlmAdapter, LlmModelInfo, ReasoningEffortId, StreamChunk } from '@deepseek-ai/dsh-llm' */
/** @import { Bridge } from './bridge.js' */

/** @typedef {{ models: string[], contextWindow: number, efforts: ReasoningEffortId[] }} ModelList */

const PROVIDER = 'subgate'

/**
 * @param {Context} ctx
 * @param {Bridge} bridge
 */
export function mountProvider(ctx, bridge) {
  const steps = new Steps(ctx, bridge)
  /** @type {ModelList | undefined} */
  let listed
  /** @returns {Promise<ModelList>} */
  const list = async () => (listed ??= await bridge.call('provider/models'))

  /** @type {LlmAdapter & { prepareCall: (provider: string, id: string) => Promise<unknown> }} */
  const adapter = {
    providerInfo: (id) => ({ id, name: PROVIDER }),
    providerRetryPolicy: () => undefined,
    listModels: async (provider) => (await list()).models.map((id) => describeModel(provider, id)),
    async resolveModel(provider, id) {
      const { contextWindow, efforts } = await list()
      const reasoning = { efforts: efforts.map((effort) => ({ id: effort, name: effort })) }
      return { ...describeModel(provider, id), context: { contextWindow }, reasoning }
    },
    // DSH calls this from 0.1.1 on.
    prepareCall: async (provider, id) => ({ model: await adapter.resolveModel(provider, id), stream: adapter.stream }),
    stream: (request) => failLoudly(request, steps.stream(request)),
  }
  ctx.llm.registerAdapter([PROVIDER], adapter)

  bridge.handle('provider/readImage', async (/** @type {ImageAttachmentRef} */ wanted, signal) => {
    const attachments = ctx.get('attachments')
    if (!attachments) throw new Error('this profile has no attachment store')
    const { ref, data } = await attachments.readImage(wanted, signal)
    return { ref, data: Buffer.from(data.buffer, data.byteOffset, data.byteLength).toString('base64') }
  })
}

/**
 * @param {string} provider
 * @param {string} id
 * @returns {LlmModelInfo}
 */
function describeModel(provider, id) {
  return { provider, id, name: id, inputModalities: ['text', 'image'] }
}

/**
 * Ends a stream that the bridge process couldn't finish with a failure that DSH doesn't retry.
 * @param {GenerateOptions} request
 * @param {AsyncIterable<StreamChunk>} chunks
 * @returns {AsyncGenerator<StreamChunk>}
 */
async function* failLoudly(request, chunks) {
  try {
    yield* chunks
  } catch (error) {
    request.signal?.throwIfAborted()
    yield { type: 'finish', reason: { kind: 'error', failure: { code: 'BRIDGE_DOWN', message: `subgate: ${messageOf(error)}` } } }
  }
}
