// After 0.2.1-rc.3: only a sub-agent's header names a parent. An ordinary fork's doesn't, live or stored.

export const inject = ['sessions']

export function apply(ctx) {
  const prototype = Object.getPrototypeOf(ctx.sessions)
  const { prepare } = prototype
  prototype.prepare = function (id, options) {
    const isFork = !options?.eventState && options?.meta?.parentSession && options.meta.origin !== 'subagent'
    return prepare.call(this, id, isFork ? { ...options, meta: { ...options.meta, parentSession: undefined } } : options)
  }
}
