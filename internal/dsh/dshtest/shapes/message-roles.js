// From 0.1.7: a tool's result has the role "tool", the system prompt is the first message,
// a "developer" message logs each change of tools, and an old image may be marked as offloaded.
// In the newest source, a further system message may add a section to the prompt.

export const inject = ['llm']

export function apply(ctx) {
  const prototype = Object.getPrototypeOf(ctx.llm)
  const { registerAdapter } = prototype
  prototype.registerAdapter = function (providers, adapter) {
    if (providers.includes('subgate')) {
      const { stream } = adapter
      adapter.stream = (request) => stream(request.tools?.length ? reshape(request) : request)
    }
    return registerAdapter.call(this, providers, adapter)
  }
}

function reshape({ system, messages: [first, ...rest], ...request }) {
  const prompt = (id, text) => ({ id, role: 'system', source: { kind: 'system-prompt' }, content: [{ type: 'text', text }] })
  const change = { id: 'tools', role: 'developer', source: { kind: 'tools' }, content: [{ type: 'tool-addition', toolName: request.tools[0].name }] }
  return { ...request, messages: [prompt('head', system), reshapeMessage(first), prompt('section', 'One more section.'), change, ...rest.map(reshapeMessage)] }
}

function reshapeMessage(message) {
  const [{ type, toolCallId, isError, content } = {}] = message.content
  if (type === 'tool-result') return { ...message, role: 'tool', toolCallId, isError, content }
  return { ...message, content: message.content.map((block) => (block.attachment?.name === 'offloaded.png' ? { ...block, offloaded: true } : block)) }
}
