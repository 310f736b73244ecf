// By 0.1.5: every measurement of a session asks its adapter about images, and later also about its credential.

export const inject = ['llm', 'tokenMeter']

export function apply(ctx) {
  const prototype = Object.getPrototypeOf(ctx.tokenMeter)
  const { measure } = prototype
  prototype.measure = function (session, ...rest) {
    const { provider, model } = session.requestHeader()?.config ?? {}
    if (provider === 'subgate') {
      const { adapter } = ctx.llm.adapters.get(provider)
      adapter.imageRequestPricing(provider, model)?.priceImages([])
      adapter.imageRequestTarget(provider, model, { width: 1, height: 1, bytes: 1 })
      adapter.providerCredential(provider)
    }
    return measure.call(this, session, ...rest)
  }
}
