// A provider whose model answers the prompt "TOOL ARGUMENTS" with just that call, byte for byte.

import { randomUUID } from 'node:crypto'

export const inject = ['llm']

export function apply(ctx) {
  ctx.llm.registerAdapter(['verbatim'], {
    providerInfo: (id) => ({ id, name: id }),
    providerRetryPolicy: () => undefined,
    listModels: async () => [],
    resolveModel: async (provider, id) => ({ provider, id, name: id }),
    async prepareCall(provider, id) {
      return { model: await this.resolveModel(provider, id), stream: this.stream }
    },
    async *stream({ purpose, messages }) {
      const unanswered = messages.slice(messages.findLastIndex(({ role }) => role === 'assistant') + 1)
      const prompt = purpose ? undefined : unanswered.find(({ source }) => source.kind === 'user')
      const [, name, args] = prompt?.content[0].text.match(/^(\w+) (.*)$/s) ?? []
      const block = name ? { type: 'tool-call', id: randomUUID(), name, arguments: args } : { type: 'text', text: 'done' }
      yield { type: 'block-start', index: 0, blockType: block.type }
      yield { type: 'block-end', index: 0, block }
      yield { type: 'finish', reason: { kind: name ? 'tool-calls' : 'stop' } }
    },
  })
}
