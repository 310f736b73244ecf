// After 0.2.1: DSH asks a provider about its images and its credential, a further system message may add
// a section to the prompt, and a "developer" message that logs a change of tools may reach any provider.

export const inject = ['llm']

/** @param {any} ctx */
export function apply(ctx) {
  const prototype = Object.getPrototypeOf(ctx.llm)
  const { registerAdapter } = prototype
  prototype.registerAdapter = function (/** @type {string[]} */ providers, /** @type {any} */ adapter) {
    const { prepareCall } = adapter
    if (providers.includes('subgate')) {
      adapter.prepareCall = async (/** @type {string} */ provider, /** @type {string} */ id) => {
        adapter.imageRequestTarget(provider, id, { width: 1, height: 1, bytes: 1 })
        adapter.providerCredential(provider)
        const { model, stream } = await prepareCall(provider, id)
        return { model, stream: (/** @type {any} */ request) => stream(request.tools?.length ? withLaterMessages(request) : request) }
      }
    }
    return registerAdapter.call(this, providers, adapter)
  }
}

/** @param {any} request */
function withLaterMessages({ messages: [prompt, first, ...rest], ...request }) {
  const section = { id: 'section', role: 'system', source: { kind: 'system-prompt' }, content: [{ type: 'text', text: 'One more section.' }] }
  const change = { id: 'tools', role: 'developer', source: { kind: 'tools' }, content: [{ type: 'tool-addition', toolName: request.tools[0].name }] }
  return { ...request, messages: [prompt, first, section, change, ...rest] }
}
