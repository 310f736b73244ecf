// Stands in for the Telegram channel, which stays after a move. It takes no step without the bridge's list of tools.

export const inject = ['mcpBridge']

export function apply(ctx) {
  ctx.on('agent/pre-step', ({ agent }, next) => {
    console.error(`channel: ${agent.id} has ${ctx.mcpBridge.descriptor(agent.id).tools.length} tools`)
    return next()
  })
}
