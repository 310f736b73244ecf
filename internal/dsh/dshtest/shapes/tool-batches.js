// After 0.2.1-rc.2: the registry runs calls only in batches, whose arguments are JSON text.

import { showSubgate } from '../shaping.js'

export const inject = ['tools']

export function apply(ctx) {
  const prototype = Object.getPrototypeOf(ctx.tools)
  showSubgate(prototype, 'setExecutor', () => () => {})
  showSubgate(prototype, 'execute', () => async ({ calls, agent, signal }) => {
    const results = []
    for (const { id: callId, name, arguments: args } of calls) {
      results.push({ callId, result: await ctx.tools.execute({ callId, name, arguments: JSON.parse(args), agent, signal }) })
    }
    return { results, additionalContexts: results.flatMap(({ result }) => result.additionalContexts ?? []) }
  })
}
