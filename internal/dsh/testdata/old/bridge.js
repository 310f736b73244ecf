// Stands in for dsh-tool-bridge, of which other plugins know only this service.

export function apply(ctx) {
  ctx.provide('mcpBridge', { descriptor: () => ({ tools: [] }) })
}
