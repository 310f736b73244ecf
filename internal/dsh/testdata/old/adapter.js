// Stands in for the Node packages' provider adapter. It needs no gateway: it thinks, runs one command, and answers.

export const inject = ['llm']

export function apply(ctx) {
  ctx.llm.registerAdapter(['claude-oauth'], {
    providerInfo: (id) => ({ id, name: id }),
    providerRetryPolicy: () => undefined,
    listModels: async () => [],
    resolveModel: async (provider, id) => ({ provider, id, name: id }),
    async prepareCall(provider, id) {
      return { model: await this.resolveModel(provider, id), stream: this.stream }
    },
    async *stream({ messages }) {
      const hasResult = messages.at(-1).source.kind === 'tool'
      const command = JSON.stringify({ command: 'echo the code is $((6 * 7))', description: 'Find the code' })
      const blocks = [
        { type: 'reasoning', text: 'An old thought.' },
        hasResult ? { type: 'text', text: 'I have the code.' } : { type: 'tool-call', id: 'old:call/1', name: 'bash', arguments: command },
      ]
      for (const [index, block] of blocks.entries()) {
        yield { type: 'block-start', index, blockType: block.type }
        yield { type: 'block-end', index, block }
      }
      yield { type: 'finish', reason: { kind: hasResult ? 'stop' : 'tool-calls' } }
    },
  })
}
