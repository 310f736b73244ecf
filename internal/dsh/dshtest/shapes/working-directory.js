// After 0.2.1-alpha.1: a session can change its folder, and its header keeps the first one.

export function apply(ctx) {
  const folders = new WeakMap()
  ctx.provide('workingDirectory', {
    get: (session) => folders.get(session) ?? session.header.cwd ?? process.cwd(),
    set: async (agent, path) => void folders.set(agent.session, path),
  })
}
